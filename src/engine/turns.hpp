#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>

#include "core/cancel.hpp"

namespace keg::engine {

/// Lets the tasks of one `Control::run` each do one step in order.
class Turns {
 public:
  /// Runs `prepare`, and then `step` once the steps of all earlier tasks are done. Returns false, having
  /// skipped the step, if any task has thrown.
  template <class Prepare, class Step>
  bool take(std::size_t task, const Prepare& prepare, const Step& step) {
    try {
      prepare();
      std::unique_lock lock(mutex_);
      const std::chrono::milliseconds pause(kWaitMilliseconds);
      while (!changed_.wait_for(lock, pause, [&] { return next_ == task || broken_; })) {
        lock.unlock();
        check_cancelled();
        lock.lock();
      }
      if (broken_) return false;
      lock.unlock();
      step();
    } catch (...) {
      update([&] { broken_ = true; });
      throw;
    }
    update([&] { ++next_; });
    return true;
  }

 private:
  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t next_ = 0;
  bool broken_ = false;
};

}  // namespace keg::engine
