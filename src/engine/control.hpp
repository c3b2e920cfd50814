#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "tensorkeg/options.hpp"

namespace keg::engine {

/// As many requests as a store needs to be fast. One connection to S3 gives under 100 MB/s.
inline constexpr int kMostRequests = 32;

/// The threads, progress and cancellation of one call. It refers to the options, which must outlive it.
class Control {
 public:
  template <class Options>
  explicit Control(const Options& options)
      : Control(options.threads, options.memory_budget, &options.progress, &options.cancelled) {}
  /// For work within another's task, which stops when that is cancelled.
  explicit Control(int threads = 1) : Control(threads, 0, nullptr, nullptr) {}

  /// How many threads to use for `tasks`, when at most `most` help. Work that mostly waits gets `most`
  /// however few the cores are.
  [[nodiscard]] int threads(std::size_t tasks, int most, bool waits = false) const;

  /// The option: 0 if it was not set.
  [[nodiscard]] std::uint64_t memory_budget() const { return memory_budget_; }

  void forbid_cancelling();

  void expect(std::uint64_t bytes) {
    const std::uint64_t known = std::min(bytes, foreseen_);
    foreseen_ -= known;
    total_ += bytes - known;
  }
  /// Counts bytes that later passes will `expect`, so that the total does not grow when they start.
  void foresee(std::uint64_t bytes) {
    total_ += bytes;
    foreseen_ += bytes;
  }
  /// Any thread may call this.
  void advance(std::uint64_t bytes) { done_.fetch_add(bytes, std::memory_order_relaxed); }

  /// Runs tasks 0 to `count` - 1, each started after those before it, and calls the callbacks meanwhile.
  /// `work` gets the task, and a number below `threads` that no other running task has. Throws what the
  /// lowest failed task threw, once all have stopped.
  void run(std::size_t count, int threads, const std::function<void(std::size_t, int)>& work);

 private:
  Control(int threads, std::uint64_t memory_budget, const ProgressCallback* progress,
          const CancelCallback* cancelled);
  void report();

  int threads_;
  std::uint64_t memory_budget_;
  const ProgressCallback* progress_;
  const CancelCallback* cancelled_;
  std::uint64_t total_ = 0;
  std::uint64_t foreseen_ = 0;
  std::uint64_t reported_ = 0;
  std::atomic<std::uint64_t> done_{0};
};

}  // namespace keg::engine
