#include "io/memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "io/fork.hpp"
#include "io/kept_pages.hpp"
#include "io/mman.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>

#include <array>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace keg::io {
namespace {

constexpr std::uint64_t kLine = 64;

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

// One allocation, handed out in blocks of whole pages. No two blocks share a page, and nothing goes back to
// the system but blocks that were released, so no live byte can be touched.
class Arena {
 public:
  explicit Arena(std::uint64_t size)
      : pages_(size >= sizes().huge_page ? take_pages(size) : nullptr),
        memory_(pages_ ? std::shared_ptr<std::byte>(pages_, pages_->data()) : from_heap(size, sizes().page)),
        size_(size) {}
  ~Arena() {
    ASAN_UNPOISON_MEMORY_REGION(memory_.get(), size_);
    if (!pages_) return;
    for (const Range run : runs_) give_back(run, huge_pages_in(run));
    offer_pages(*pages_);
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  static std::shared_ptr<std::byte> take(const std::shared_ptr<Arena>& arena, std::uint64_t size,
                                         bool is_slab) {
    const Range block{arena->taken_, arena->taken_ + round_up(size, sizes().page)};
    arena->taken_ = block.end;
    assert(block.end <= arena->size_);
    std::byte* data = arena->memory_.get() + block.begin;
    ASAN_POISON_MEMORY_REGION(data + size, block.end - block.begin - size);
    return {data, [arena, block, is_slab](std::byte*) { arena->release(block, is_slab); }};
  }

  [[nodiscard]] const Pages* pages() const { return pages_.get(); }

 private:
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  // Trees are mostly dropped in order, and giving back part of a huge page is slow. So neighbouring blocks
  // join in a run. Its whole huge pages go back at once, and its two ends when a block elsewhere starts a new
  // run. Slabs lie apart from the other blocks, and have a run of their own.
  void release(Range block, bool is_slab) {
    if (block.begin == block.end) return;
    ASAN_POISON_MEMORY_REGION(memory_.get() + block.begin, block.end - block.begin);
    const std::lock_guard lock(mutex_);
    if (mutex_.was_abandoned()) runs_ = {};
    Range& run = runs_[is_slab ? 1 : 0];
    assert(block.end <= run.begin || block.begin >= run.end);
    if (block.begin != run.end && block.end != run.begin) {
      give_back(run, huge_pages_in(run));
      run = {block.begin, block.begin};
    }
    const Range gone = huge_pages_in(run);
    run = {std::min(run.begin, block.begin), std::max(run.end, block.end)};
    give_back(huge_pages_in(run), gone);
  }

  static Range huge_pages_in(Range pages) {
    const std::uint64_t huge = sizes().huge_page;
    const Range inside{round_up(pages.begin, huge), pages.end / huge * huge};
    return inside.begin < inside.end ? inside : Range{};
  }

  // All of `pages` but `gone`, which is empty or lies within them.
  void give_back(Range pages, Range gone) {
    if (gone.begin == gone.end) gone = {pages.end, pages.end};
    for (const auto [begin, end] : {Range{pages.begin, gone.begin}, Range{gone.end, pages.end}}) {
      if (begin == end) continue;
      assert(begin < end && end <= taken_ && (begin | end) % sizes().page == 0);
      if (!pages_) {
        ::madvise(memory_.get() + begin, end - begin, MADV_DONTNEED);
        continue;
      }
      // The kernel would otherwise fill the holes again, to make huge pages around what is left.
      pages_->use_huge_pages(false);
      keep_pages(pages_, begin, end);
    }
  }

  std::shared_ptr<Pages> pages_;  // null if it is on the heap
  std::shared_ptr<std::byte> memory_;
  std::uint64_t size_;
  std::uint64_t taken_ = 0;
  Mutex mutex_;
  std::array<Range, 2> runs_{};
};

// Which block each tensor is in, and where. A block is one tensor, or a slab of small ones. The slabs come
// first, so that the others lie in the order of their tree.
struct Plan {
  struct Place {
    std::size_t block;
    std::uint64_t offset;
  };
  std::vector<Place> places;
  std::vector<std::uint64_t> blocks;  // their sizes
  std::size_t slabs = 0;
};

Plan plan_blocks(std::span<const std::uint64_t> wanted) {
  const auto shares = [](std::uint64_t size) {
    // Pages of its own would waste more than 3 %.
    return size <= sizes().small_tensor || (round_up(size, sizes().page) - size) * 32 > size;
  };
  const std::uint64_t slab = sizes().slab_pages * sizes().page;
  Plan plan{std::vector<Plan::Place>(wanted.size()), {}};
  for (const bool in_slabs : {true, false}) {
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] >> 62 != 0) out_of_memory(wanted[i]);
      if (shares(wanted[i]) != in_slabs) continue;
      if (!in_slabs || plan.blocks.empty() || plan.blocks.back() >= slab) plan.blocks.push_back(0);
      plan.places[i] = {plan.blocks.size() - 1, plan.blocks.back()};
      plan.blocks.back() += round_up(wanted[i], kLine);
    }
    if (in_slabs) plan.slabs = plan.blocks.size();
  }
  return plan;
}

}  // namespace

bool populate(std::span<const std::byte> mapped) {
  const std::size_t skipped = reinterpret_cast<std::uintptr_t>(mapped.data()) % getpagesize();
  return ::madvise(const_cast<std::byte*>(mapped.data()) - skipped, skipped + mapped.size(),
                   MADV_POPULATE_READ) == 0;
}

std::span<std::byte> Buffer::get(std::size_t size) {
  if (size > size_) {
    // Doubling while small spares a caller whose needs creep up.
    const std::size_t wanted =
        size < sizes().huge_page ? std::max(size, 2 * size_) : round_up(size, 16 * kAlignment);
    data_.reset();
    size_ = 0;
    const auto pages = wanted >= sizes().huge_page ? std::make_shared<Pages>(wanted) : nullptr;
    data_ = pages ? std::shared_ptr<std::byte>(pages, pages->data())
                  : from_heap(wanted, wanted >= kAlignment ? kAlignment : kLine);
    size_ = wanted;
  }
  return {data_.get(), size};
}

std::vector<std::shared_ptr<std::byte>> allocate(std::span<const std::uint64_t> wanted, const Pages** pages) {
  if (wanted.size() == 1 && wanted[0] < sizes().huge_page) return {from_heap(wanted[0], kLine)};
  const Plan plan = plan_blocks(wanted);
  std::uint64_t total = 0;
  for (const std::uint64_t size : plan.blocks) {
    total += round_up(size, sizes().page);
    if (total >> 62 != 0) out_of_memory(total);
  }
  const auto arena =
      plan.blocks.size() > 1 || total >= sizes().huge_page ? std::make_shared<Arena>(total) : nullptr;
  if (pages != nullptr && arena) *pages = arena->pages();
  std::vector<std::shared_ptr<std::byte>> blocks;
  blocks.reserve(plan.blocks.size());
  for (const std::uint64_t size : plan.blocks) {
    blocks.push_back(arena ? Arena::take(arena, size, blocks.size() < plan.slabs) : from_heap(size, kLine));
  }

  std::vector<std::shared_ptr<std::byte>> memory;
  memory.reserve(wanted.size());
  for (const auto [block, offset] : plan.places) {
    if (block < plan.slabs) {
      memory.emplace_back(blocks[block], blocks[block].get() + offset);
    } else {
      memory.push_back(std::move(blocks[block]));
    }
  }
  return memory;
}

}  // namespace keg::io
