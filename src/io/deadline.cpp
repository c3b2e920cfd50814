#include "io/deadline.hpp"

#include <algorithm>
#include <cerrno>

#include "core/text.hpp"

namespace keg::io {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

Deadline::Deadline(std::optional<milliseconds> timeout, const std::function<bool()>& cancelled)
    : timeout_(timeout), start_(timeout ? Clock::now() : Clock::time_point()), cancelled_(cancelled) {
  if (timeout && timeout->count() < 0) fail(Code::kInvalidArgument, "a timeout cannot be negative");
}

void Deadline::check_cancelled() const {
  if (cancelled_ && cancelled_()) fail(Code::kCancelled, "cancelled");
}

milliseconds Deadline::check(std::string_view name, std::string_view action) const {
  constexpr milliseconds kLongestWait(100);
  check_cancelled();
  if (!timeout_) return kLongestWait;
  const milliseconds left = *timeout_ - std::chrono::floor<milliseconds>(Clock::now() - start_);
  if (left.count() > 0) return std::min(left, kLongestWait);
  throw Error(Code::kIo,
              fmt::format("{}: timed out after {} s, waiting to {}", printable(name),
                          std::chrono::duration<double>(*timeout_).count(), action),
              ETIMEDOUT);
}

}  // namespace keg::io
