#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace keg::io {

/// Throws kLimit.
[[noreturn]] void out_of_memory(std::uint64_t size);

/// Memory in a mapping of its own, which starts at a huge page. It is not initialised. Threads may share it.
class Pages {
 public:
  /// Throws kLimit if there is no memory.
  explicit Pages(std::uint64_t size);
  /// Before another use, by one thread: some of its pages may have gone back to the system.
  void start_over();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Gets pages, of whichever size is cheaper now, for the part of `bytes` that lies in it. That changes no
  /// byte, so others may be writing meanwhile.
  void fault_in(std::span<const std::byte> bytes) const;
  /// Whether the pages that are yet to be faulted in are huge.
  void use_huge_pages(bool wanted) const;

 private:
  std::uint64_t size_;
  std::uint64_t huge_;
  std::shared_ptr<void> mapping_;
  std::byte* data_;
  mutable std::atomic<int> advice_{0};
  mutable std::vector<std::atomic<bool>> is_faulted_;  // for each huge page
};

/// Whether huge pages are the cheaper kind to fault in, as they nearly always are.
bool are_huge_pages_cheap();

}  // namespace keg::io
