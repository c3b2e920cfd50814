#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>

namespace keg::test {

/// Ends the program, for a rule whose breach a real device might not report.
inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "a rule of the device was broken: %s\n", rule);
  std::abort();
}

/// Blocks of a simulated device's memory. The CPU faults if it touches their addresses, and the bytes are
/// kept elsewhere. It has no lock.
class FarMemory {
 public:
  struct Block {
    std::byte* bytes;
    std::size_t size;
    int device;
  };

  /// Null if the size is more than a simulated device has.
  std::byte* allocate(int device, std::size_t size) {
    if (size > std::size_t{4} << 30) return nullptr;
    std::byte* address = map(size, PROT_NONE);
    blocks_[address] = {map(size, PROT_READ | PROT_WRITE), size, device};
    return address;
  }

  void free(std::byte* address) {
    const auto found = blocks_.find(address);
    require(found != blocks_.end(), "only what was allocated may be freed");
    ::munmap(found->second.bytes, found->second.size);
    ::munmap(address, found->second.size);
    blocks_.erase(found);
  }

  /// The rest of the block from `address` on. Its size is 0 if there is none.
  [[nodiscard]] Block find(std::byte* address) const {
    auto after = blocks_.upper_bound(address);
    if (after == blocks_.begin()) return {};
    const auto& [start, block] = *--after;
    const auto skipped = static_cast<std::size_t>(address - start);
    return skipped < block.size ? Block{block.bytes + skipped, block.size - skipped, block.device} : Block{};
  }

  [[nodiscard]] std::byte* bytes(int device, std::byte* address, std::size_t size) const {
    const Block block = find(address);
    require(size != 0 && size <= block.size, "a copy must lie within one live allocation");
    require(block.device == device, "a copy must be queued on the device that has the memory");
    return block.bytes;
  }

  [[nodiscard]] std::size_t block_count() const { return blocks_.size(); }

 private:
  static std::byte* map(std::size_t size, int protection) {
    void* memory = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, "the host has no room for the device's memory");
    return static_cast<std::byte*>(memory);
  }

  std::map<std::byte*, Block> blocks_;
};

}  // namespace keg::test
