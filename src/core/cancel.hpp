#pragma once

#include <functional>

#include "tensorkeg/tasks.hpp"

// Cancelling for the work that has no engine::Control: waiting on a pipe, and decoding a long header.
namespace keg {

/// Makes `cancelled` the question that `check_cancelled` asks on this thread, for as long as it lives.
class CancelScope {
 public:
  /// `cancelled`, which may be empty, must outlive it.
  explicit CancelScope(const std::function<bool()>& cancelled);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  const std::function<bool()>* outer_;
};

/// For each step of a long loop: it asks once in some thousands.
void check_cancelled_at_times();

/// The longest that a wait goes without asking.
inline constexpr int kWaitMilliseconds = 100;

}  // namespace keg
