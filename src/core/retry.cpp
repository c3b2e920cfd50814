#include "core/retry.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <random>
#include <thread>

#include "core/cancel.hpp"
#include "core/text.hpp"

namespace keg {

void Backoff::wait(const TryAgain& failure) {
  using Clock = std::chrono::steady_clock;
  using std::chrono::milliseconds;
  constexpr std::chrono::seconds kPatience(180);
  const Clock::time_point now = Clock::now();
  if (++failures_ == 1) first_failure_ = now;
  // Half of the pause is random, so that ranks that failed together do not come back together.
  const int longest = std::min(100 << std::min(failures_ - 1, 6), 5000);
  const milliseconds pause(longest / 2 + std::random_device()() % (longest / 2));
  const Clock::time_point until = now + std::max(pause, failure.after());
  if (failures_ >= (most_ != 0 ? most_ : setting("TENSORKEG_ATTEMPTS", 10)) ||
      until > first_failure_ + kPatience) {
    std::rethrow_if_nested(failure);
    const std::string count = failures_ > 1 ? fmt::format(" (tried {} times)", failures_) : "";
    throw Error(Code::kIo, failure.what() + count, failure.os_error());
  }
  while (Clock::now() < until) {
    check_cancelled();
    std::this_thread::sleep_until(std::min(until, Clock::now() + milliseconds(kWaitMilliseconds)));
  }
}

int setting(const char* name, int otherwise) {
  const char* found = std::getenv(name);
  const std::string_view text = found != nullptr ? found : "";
  if (text.empty()) return otherwise;
  int value = 0;
  if (std::from_chars(text.begin(), text.end(), value).ptr != text.end() || value <= 0)
    fail(Code::kInvalidArgument, "{} must be a positive whole number, not {}", name, quote(text));
  return value;
}

}  // namespace keg
