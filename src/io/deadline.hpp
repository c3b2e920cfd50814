#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

namespace keg::io {

/// When one call must give up waiting.
class Deadline {
 public:
  /// `cancelled`, which may be empty, must outlive it.
  Deadline(std::optional<std::chrono::milliseconds> timeout, const std::function<bool()>& cancelled);

  /// Throws kCancelled, or kIo with ETIMEDOUT: "NAME: timed out after 2 s, waiting to ACTION". Otherwise it
  /// returns how long to wait before asking again: 0.1 s at most.
  [[nodiscard]] std::chrono::milliseconds check(std::string_view name, std::string_view action) const;
  /// Only the first of those, for work that is not waiting.
  void check_cancelled() const;

 private:
  std::optional<std::chrono::milliseconds> timeout_;
  std::chrono::steady_clock::time_point start_;
  const std::function<bool()>& cancelled_;
};

}  // namespace keg::io
