#include "engine/control.hpp"

#include <algorithm>
#include <cassert>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/text.hpp"
#include "io/system.hpp"

namespace keg::engine {

Control::Control(int threads, const ProgressCallback* progress, const CancelCallback* cancelled)
    : threads_(threads), progress_(progress), cancelled_(cancelled) {
  if (threads < 0) fail(Code::kInvalidArgument, "the option `threads` cannot be negative: it is {}", threads);
}

int Control::threads(std::size_t tasks, int most, bool waits) const {
  if (tasks <= 1) return 1;
  const int allowed = threads_ != 0 ? threads_ : waits ? most : io::core_count();
  return static_cast<int>(std::min<std::size_t>(tasks, std::max(1, std::min(allowed, most))));
}

void Control::report() {
  if (const std::uint64_t done = done_.load(std::memory_order_relaxed);
      progress_ != nullptr && *progress_ && done != reported_) {
    reported_ = done;
    (*progress_)(done, total_);
  }
  if (cancelled_ != nullptr && *cancelled_ && (*cancelled_)()) fail(Code::kCancelled, "cancelled");
}

// Threads live for one run. That costs some 50 µs, and leaves nothing for a forked child to miss.
void Control::run(std::size_t count, int threads, const std::function<void(std::size_t, int)>& work) {
  assert(threads >= 1);
  if (threads == 1) {
    for (std::size_t task = 0; task < count; ++task) {
      report();
      work(task, 0);
    }
    return report();
  }

  std::atomic<std::size_t> next{0};
  std::mutex mutex;
  std::size_t failed_task = SIZE_MAX;
  std::exception_ptr failure;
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
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      if (task < failed_task) {
        failed_task = task;
        failure = std::current_exception();
      }
    }
  };

  std::vector<std::thread> helpers;
  try {
    for (int worker = 1; worker < threads; ++worker) helpers.emplace_back(serve, worker);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that started do all the work
  }
  serve(0);
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
  report();
}

}  // namespace keg::engine
