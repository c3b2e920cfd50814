#include "io/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/bytes.hpp"
#include "core/text.hpp"

namespace keg::io {
namespace {

constexpr std::uint64_t kHugePage = 2 << 20;
constexpr std::uint64_t kLine = 64;

[[noreturn]] void out_of_memory(std::uint64_t size) {
  throw Error(Code::kLimit, fmt::format("out of memory: {} bytes are needed", size), ENOMEM);
}

std::byte* align(void* memory, std::uint64_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  return static_cast<std::byte*>(memory) + (round_up(address, alignment) - address);
}

// malloc and a little slack, since aligned_alloc takes ten times as long.
std::shared_ptr<std::byte> from_heap(std::uint64_t size, std::uint64_t alignment) {
  void* memory = std::malloc(size + alignment);
  if (memory == nullptr) out_of_memory(size);
  return {align(memory, alignment), [memory](std::byte*) { std::free(memory); }};
}

std::shared_ptr<std::byte> from_huge_pages(std::uint64_t size) {
  const std::uint64_t mapped = size + kHugePage;
  void* memory = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) out_of_memory(size);
  std::byte* start = align(memory, kHugePage);
  prefer_huge_pages({start, size});
  return {start, [memory, mapped](std::byte*) { ::munmap(memory, mapped); }};
}

// One mapping that counts the users of each huge page.
class Arena {
 public:
  explicit Arena(std::uint64_t size)
      : memory_(from_huge_pages(size)), size_(size), users_(divide_up(size, kHugePage)) {}

  static std::shared_ptr<std::byte> lend(const std::shared_ptr<Arena>& arena, std::uint64_t begin,
                                         std::uint64_t end) {
    const std::uint64_t first = begin / kHugePage;
    const std::uint64_t last = divide_up(end, kHugePage);
    for (std::uint64_t page = first; page < last; ++page) ++arena->users_[page];
    return {arena->memory_.get() + begin, [arena, first, last](std::byte*) { arena->release(first, last); }};
  }

 private:
  // Only the pages at the ends can have other users.
  void release(std::uint64_t first, std::uint64_t last) {
    if (first == last) return;
    const bool one_page = last - first == 1;
    if (--users_[first] != 0) ++first;
    if (!one_page && --users_[last - 1] != 0) --last;
    if (first >= last) return;
    ::madvise(memory_.get() + first * kHugePage, std::min(last * kHugePage, size_) - first * kHugePage,
              MADV_DONTNEED);
  }

  std::shared_ptr<std::byte> memory_;
  std::uint64_t size_;
  std::vector<std::atomic<std::uint32_t>> users_;
};

}  // namespace

void prefer_huge_pages(std::span<std::byte> memory) {
  if (memory.size() < kHugePage) return;
  std::byte* start = align(memory.data(), kHugePage);
  const std::size_t size = (memory.data() + memory.size() - start) / kHugePage * kHugePage;
  if (size > 0) ::madvise(start, size, MADV_HUGEPAGE);
}

bool populate(std::span<const std::byte> mapped) {
  const std::size_t skipped = reinterpret_cast<std::uintptr_t>(mapped.data()) % getpagesize();
  return ::madvise(const_cast<std::byte*>(mapped.data()) - skipped, skipped + mapped.size(),
                   MADV_POPULATE_READ) == 0;
}

std::span<std::byte> Buffer::get(std::size_t size) {
  if (size > size_) {
    // Doubling while small spares a caller whose needs creep up.
    const std::size_t wanted = size < kHugePage ? std::max(size, 2 * size_) : round_up(size, 16 * kPageBytes);
    data_.reset();
    size_ = 0;
    data_ = wanted >= kHugePage ? from_huge_pages(wanted)
                                : from_heap(wanted, wanted >= kPageBytes ? kPageBytes : kLine);
    size_ = wanted;
  }
  return {data_.get(), size};
}

std::vector<std::shared_ptr<std::byte>> allocate(std::span<const std::uint64_t> sizes) {
  // Small tensors lie together in front, so that keeping them all keeps few pages.
  constexpr std::uint64_t kLargestSmall = 256 << 10;
  std::uint64_t small_bytes = 0;
  std::uint64_t total = 0;
  for (const std::uint64_t size : sizes) {
    total += round_up(size, kLine);
    if (total >> 62 != 0) out_of_memory(total);
    if (size <= kLargestSmall) small_bytes += round_up(size, kLine);
  }

  std::vector<std::shared_ptr<std::byte>> blocks;
  blocks.reserve(sizes.size());
  if (total < kHugePage) {
    const std::shared_ptr<std::byte> memory = from_heap(total, kLine);
    for (std::uint64_t at = 0; const std::uint64_t size : sizes) {
      blocks.emplace_back(memory, memory.get() + at);
      at += round_up(size, kLine);
    }
    return blocks;
  }

  const auto arena = std::make_shared<Arena>(total);
  std::shared_ptr<std::byte> slab;
  std::uint64_t slab_begin = 0;
  std::uint64_t next_small = 0;
  std::uint64_t next_large = small_bytes;
  for (const std::uint64_t size : sizes) {
    if (size > kLargestSmall) {
      blocks.push_back(Arena::lend(arena, next_large, next_large + size));
      next_large += round_up(size, kLine);
      continue;
    }
    if (!slab || next_small - slab_begin >= kHugePage) {
      slab_begin = next_small;
      slab = Arena::lend(arena, slab_begin, std::min(slab_begin + kHugePage + kLargestSmall, small_bytes));
    }
    blocks.emplace_back(slab, slab.get() + (next_small - slab_begin));
    next_small += round_up(size, kLine);
  }
  return blocks;
}

}  // namespace keg::io
