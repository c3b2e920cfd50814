#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace keg::io {

/// What direct I/O asks of addresses, offsets and sizes, and so how files align large tensors. The system's
/// page may be larger.
inline constexpr std::uint64_t kAlignment = 4096;

/// Scratch memory that is not initialised. If it has kAlignment bytes, it is aligned to that.
class Buffer {
 public:
  /// Valid until a larger one is asked for. Throws kLimit if there is no memory.
  std::span<std::byte> get(std::size_t size);

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
};

class Pages;

/// Memory for many tensors at once, each aligned to 64 bytes and not initialised. Each tensor's is given up
/// when it is gone, except that small ones share slabs, and that up to four huge pages wait for their
/// neighbours. `pages` is set if it lies in such a mapping, which lives as long as any of it. Throws kLimit
/// if there is no memory.
std::vector<std::shared_ptr<std::byte>> allocate(std::span<const std::uint64_t> wanted,
                                                 const Pages** pages = nullptr);

/// Faults in part of a file's mapping. False if that fails, where touching it might raise SIGBUS.
bool populate(std::span<const std::byte> mapped);

}  // namespace keg::io
