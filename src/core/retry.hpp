#pragma once

#include <chrono>

#include "tensorkeg/store.hpp"

namespace keg {

/// Counts the failures of one request, and waits between its attempts.
class Backoff {
 public:
  /// 0: as many as TENSORKEG_ATTEMPTS says, or else 10.
  explicit Backoff(int attempts = 0) : most_(attempts) {}

  /// For the handler of `failure`. Returns when it is time to try again, or throws the final error.
  void wait(const TryAgain& failure);
  /// For a transfer that has got further.
  void reset() { failures_ = 0; }

 private:
  int most_;
  int failures_ = 0;
  std::chrono::steady_clock::time_point first_failure_;
};

template <class Call>
auto retrying(const Call& call, Backoff backoff = Backoff()) {
  while (true) {
    try {
      return call();
    } catch (const TryAgain& failure) {
      backoff.wait(failure);
    }
  }
}

/// The positive number in an environment variable, or `otherwise` if it is not set. Throws for anything else.
int setting(const char* name, int otherwise);

}  // namespace keg
