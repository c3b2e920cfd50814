#include "engine/control.hpp"

#include <algorithm>
#include <cassert>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/cancel.hpp"
#include "core/once.hpp"
#include "core/text.hpp"
#include "io/cores.hpp"
#include "tensorkeg/tasks.hpp"

namespace keg::engine {
namespace {

// Ends a task that is waiting, once another of the same run has failed.
struct Abandoned {
  const void* run;
};

}  // namespace

Control::Control(int threads, std::uint64_t memory_budget, const ProgressCallback* progress,
                 const CancelCallback* cancelled)
    : threads_(threads), memory_budget_(memory_budget), progress_(progress), cancelled_(cancelled) {
  if (threads < 0) fail(Code::kInvalidArgument, "the option `threads` cannot be negative: it is {}", threads);
}

int Control::threads(std::size_t tasks, int most, bool waits) const {
  if (tasks <= 1) return 1;
  const int allowed = threads_ != 0 ? threads_ : waits ? most : io::core_count();
  return static_cast<int>(std::min<std::size_t>(tasks, std::max(1, std::min(allowed, most))));
}

void Control::forbid_cancelling() {
  cancelled_ = &once([] { return CancelCallback(); });
}

void Control::report() {
  if (const std::uint64_t done = done_.load(std::memory_order_relaxed);
      progress_ != nullptr && *progress_ && done != reported_) {
    reported_ = done;
    (*progress_)(done, total_);
  }
  check_cancelled();
}

// Threads live for one run. That costs some 50 µs, and leaves nothing for a forked child to miss.
void Control::run(std::size_t count, int threads, const std::function<void(std::size_t, int)>& work) {
  assert(threads >= 1);
  std::optional<CancelScope> scope;
  if (cancelled_ != nullptr) scope.emplace(*cancelled_);
  if (threads == 1) {
    for (std::size_t task = 0; task < count; ++task) {
      report();
      work(task, 0);
    }
    return report();
  }

  std::atomic<std::size_t> next{0};
  std::mutex mutex;
  std::condition_variable helper_ended;
  std::size_t ended = 0;
  std::size_t failed_task = SIZE_MAX;
  std::exception_ptr failure;
  std::atomic<bool> is_cancelled{false};
  std::chrono::steady_clock::time_point first_failed_at;
  const auto note_failure = [&](std::size_t task) {
    next = count;
    const std::lock_guard lock(mutex);
    if (!failure) first_failed_at = std::chrono::steady_clock::now();
    if (task == count) is_cancelled = true;
    if (task < failed_task) {
      failed_task = task;
      failure = std::current_exception();
    }
  };
  const auto serve = [&](int worker) {
    std::size_t task = count;
    try {
      while (true) {
        // Callbacks run between tasks, since others may be waiting for the one that was taken.
        if (worker == 0) report();
        task = next++;
        if (task >= count) return;
        work(task, worker);
        task = count;
      }
    } catch (const Abandoned& abandoned) {
      if (abandoned.run != &failure) note_failure(task);
    } catch (...) {
      note_failure(task);
    }
  };
  // A thread that waits, as on a full pipe, gives up once another has failed. Other tasks get the time to
  // end, so that the failure which is reported does not depend on the threads.
  const CancelCallback has_failed = [&] {
    const std::lock_guard lock(mutex);
    const bool is_over = failure && (is_cancelled || std::chrono::steady_clock::now() >
                                                         first_failed_at + std::chrono::seconds(2));
    return is_over ? throw Abandoned{&failure} : false;
  };
  const CancelCallback must_stop = [&] {
    has_failed();
    try {
      if (*cancelled_ && (*cancelled_)()) fail(Code::kCancelled, "cancelled");
    } catch (...) {
      is_cancelled = true;
      throw;
    }
    return false;
  };
  const auto help = [&](int worker) {
    const CancelScope helping(has_failed);
    serve(worker);
    const std::lock_guard lock(mutex);
    ++ended;
    helper_ended.notify_one();
  };

  std::vector<std::thread> helpers;
  try {
    for (int worker = 1; worker < threads; ++worker) {
      // The lock keeps it from ending first: the call would then act on this thread.
      const std::lock_guard starting(mutex);
      io::unpin(helpers.emplace_back(help, worker).native_handle());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that started do all the work
  }
  {
    std::optional<CancelScope> serving;
    if (cancelled_ != nullptr) serving.emplace(must_stop);
    serve(0);
  }
  try {
    const std::chrono::milliseconds pause(kWaitMilliseconds);
    std::unique_lock lock(mutex);
    while (!helper_ended.wait_for(lock, pause, [&] { return ended == helpers.size() || failure; })) {
      lock.unlock();
      report();
      lock.lock();
    }
  } catch (...) {
    note_failure(count);
  }
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
  report();
}

}  // namespace keg::engine

void keg::run_tasks(std::size_t count, int threads, const std::function<void(std::size_t, int)>& work) {
  engine::Control control(threads);
  control.run(count, control.threads(count, threads), work);
}
