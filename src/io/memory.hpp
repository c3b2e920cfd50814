#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace keg::io {

/// The unit of direct I/O, and of alignment in files.
inline constexpr std::uint64_t kPageBytes = 4096;

/// Scratch memory that is not initialised. It starts on a page if it holds one.
class Buffer {
 public:
  /// Valid until a larger one is asked for. Throws kLimit if there is no memory.
  std::span<std::byte> get(std::size_t size);

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
};

/// Memory for many tensors at once, each aligned to 64 bytes and not initialised. Together they fill huge
/// pages, which are several times cheaper to fault in, yet each page goes back to the system when the tensors
/// on it are gone. Throws kLimit if there is no memory.
std::vector<std::shared_ptr<std::byte>> allocate(std::span<const std::uint64_t> sizes);

/// Faults in part of a file's mapping. False if that fails, where touching it might raise SIGBUS.
bool populate(std::span<const std::byte> mapped);

/// Asks for huge pages under memory that has not been touched yet.
void prefer_huge_pages(std::span<std::byte> memory);

}  // namespace keg::io
