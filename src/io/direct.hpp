#pragma once

#include <atomic>

#include "io/fork.hpp"
#include "io/memory.hpp"
#include "io/system.hpp"

namespace keg::io {

/// Reads a cold file past the page cache, which is the fastest way to read it once.
///
/// It is the slowest for a file that is read again, or by several processes at once. So each such read leaves
/// one page in the cache. A reader that finds those is not the first, and uses the cache. It also leaves such
/// pages ahead, so that the first, if it is still at work, does the same. Dropping the file from the cache
/// starts all over. Any number of threads may use one.
class DirectReads {
 public:
  /// `file` must outlive it.
  explicit DirectReads(const Fd& file) : file_(file) {}

  /// Whether these bytes are mostly not cached. If so, a new pass over them starts.
  [[nodiscard]] bool begin(std::uint64_t offset, std::uint64_t size);
  /// Null if the cache should be used after all.
  [[nodiscard]] const std::byte* read(std::uint64_t offset, std::uint64_t size, Buffer& buffer);

 private:
  [[nodiscard]] bool is_cached(std::uint64_t offset) const;
  void leave_page(std::uint64_t offset) const;
  [[nodiscard]] bool was_read(std::uint64_t offset, std::uint64_t size);

  const Fd& file_;
  Mutex mutex_;
  // Set once. The second does not read ahead.
  Fd direct_;
  Fd probe_;
  bool is_prepared_ = false;
  bool asks_mincore_ = false;
  std::atomic<std::uint64_t> end_{0};
  std::atomic<bool> is_on_{false};
  // Whether the kernel is known to count this file's reads for the thread that starts them.
  std::atomic<bool> is_counted_{false};
  std::atomic<int> pages_found_{0};
};

}  // namespace keg::io
