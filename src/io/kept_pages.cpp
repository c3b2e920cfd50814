#include "io/kept_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <list>

#include "core/bytes.hpp"
#include "core/once.hpp"
#include "core/sizes.hpp"
#include "io/fork.hpp"
#include "tensorkeg/memory.hpp"

namespace keg::io {
namespace {

// Each change to a mapping that others may take is made under the lock.
class PageStock {
 public:
  static PageStock& of_process() {
    return once([] { return PageStock(); });
  }

  void keep(const std::shared_ptr<Pages>& pages, std::uint64_t begin, std::uint64_t end) {
    const std::unique_lock lock = enter();
    Run* last = runs_.empty() ? nullptr : &runs_.back();
    if (last != nullptr && last->pages == pages && (last->end == begin || last->begin == end)) {
      *last = {pages, std::min(last->begin, begin), std::max(last->end, end)};
    } else {
      runs_.push_back({pages, begin, end});
    }
    bytes_ += end - begin;
    trim_to(sizes().kept_memory);
  }

  void offer(const Pages& pages) {
    const std::unique_lock lock = enter();
    for (Run& run : runs_) run.is_offered = run.is_offered || run.pages.get() == &pages;
  }

  std::shared_ptr<Pages> take(std::uint64_t size) {
    const std::unique_lock lock = enter();
    std::shared_ptr<Pages> best;
    for (const Run& run : runs_) {
      const std::uint64_t found = run.pages->size();
      if (run.is_offered && found >= size && found / 2 <= size && (!best || found < best->size()))
        best = run.pages;
    }
    if (!best) {
      trim_to(bytes_ - std::min(bytes_, size));
      return nullptr;
    }
    for (const Run& run : runs_) bytes_ -= run.pages == best ? run.end - run.begin : 0;
    std::erase_if(runs_, [&](const Run& run) { return run.pages == best; });
    return best;
  }

  void clear() {
    const std::unique_lock lock = enter();
    trim_to(0);
  }

 private:
  static constexpr std::size_t kMostRuns = 1024;

  struct Run {
    std::shared_ptr<Pages> pages;
    std::uint64_t begin;
    std::uint64_t end;
    bool is_offered = false;
  };

  std::unique_lock<Mutex> enter() {
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) {
      std::construct_at(&runs_);
      bytes_ = 0;
    }
    return lock;
  }

  void trim_to(std::uint64_t most) {
    while (bytes_ > most || runs_.size() > kMostRuns) {
      Run& oldest = runs_.front();
      const std::uint64_t wanted = bytes_ > most ? round_up(bytes_ - most, sizes().huge_page) : UINT64_MAX;
      const std::uint64_t size = std::min(oldest.end - oldest.begin, wanted);
      ::madvise(oldest.pages->data() + oldest.begin, size, MADV_DONTNEED);
      oldest.begin += size;
      bytes_ -= size;
      if (oldest.begin == oldest.end) runs_.pop_front();
    }
  }

  Mutex mutex_;
  std::list<Run> runs_;  // the oldest first
  std::uint64_t bytes_ = 0;
};

}  // namespace

void keep_pages(const std::shared_ptr<Pages>& pages, std::uint64_t begin, std::uint64_t end) noexcept {
  try {
    if (::madvise(pages->data() + begin, end - begin, MADV_FREE) == 0)
      return PageStock::of_process().keep(pages, begin, end);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they go back at once
  }
  ::madvise(pages->data() + begin, end - begin, MADV_DONTNEED);
}

void offer_pages(const Pages& pages) noexcept { PageStock::of_process().offer(pages); }

std::shared_ptr<Pages> take_pages(std::uint64_t size) {
  std::shared_ptr<Pages> pages = PageStock::of_process().take(size);
  if (!pages) return std::make_shared<Pages>(size);
  const std::uint64_t used = round_up(size, sizes().page);
  if (used < pages->size()) ::madvise(pages->data() + used, pages->size() - used, MADV_DONTNEED);
  pages->start_over();
  return pages;
}

}  // namespace keg::io

void keg::free_kept_memory() { io::PageStock::of_process().clear(); }
