#include "core/cancel.hpp"

#include <utility>

#include "core/text.hpp"

namespace keg {
namespace {

thread_local const std::function<bool()>* innermost = nullptr;
thread_local unsigned steps = 0;

}  // namespace

CancelScope::CancelScope(const std::function<bool()>& cancelled)
    : outer_(std::exchange(innermost, &cancelled)) {}
CancelScope::~CancelScope() { innermost = outer_; }

void check_cancelled() {
  if (innermost != nullptr && *innermost && (*innermost)()) fail(Code::kCancelled, "cancelled");
}

void check_cancelled_at_times() {
  if (++steps % 4096 == 0) check_cancelled();
}

}  // namespace keg
