#include "io/pages.hpp"

#include <algorithm>
#include <ctime>

#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "core/text.hpp"
#include "io/mman.hpp"
#include "tensorkeg/io.hpp"

namespace keg::io {
namespace {

std::int64_t microseconds(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

// A huge page is a sixth of the cost of as many small ones. But the host of a virtual machine may take back
// free blocks of that size, and then one costs five times as much as small ones from the scraps between them,
// for as long as those last. Nothing tells which a block is but the time of its fault. Only speed depends on
// these figures, so threads update them without a lock.
class FaultCosts {
 public:
  [[nodiscard]] bool favour_huge() const { return small_turns_ <= 0 || is_stale(); }

  // For one huge page, or as many small ones.
  void note(bool was_huge, std::int64_t cost) {
    if (is_stale()) small_turns_ = huge_turns_ = strikes_ = 0;
    noted_at_ = microseconds(CLOCK_MONOTONIC_COARSE);
    if (was_huge != (small_turns_ <= 0)) return;
    --(was_huge ? huge_turns_ : small_turns_);
    const bool is_dear = was_huge ? cost > kDearHugePage && huge_turns_ <= 0 : cost > huge_cost_;
    strikes_ = is_dear ? strikes_ + 2 : std::max(strikes_ - 1, 0);
    if (strikes_ < (was_huge ? 3 : 6)) return;
    strikes_ = 0;
    if (was_huge) huge_cost_ = cost * 3 / 4;
    small_turns_ = was_huge ? kTurns : 0;
    huge_turns_ = was_huge ? 0 : 4 * kTurns;
  }

 private:
  static constexpr std::int64_t kDearHugePage = 2000;
  static constexpr int kTurns = 256;

  [[nodiscard]] bool is_stale() const { return microseconds(CLOCK_MONOTONIC_COARSE) - noted_at_ > 1'000'000; }

  std::atomic<std::int64_t> noted_at_{0};
  std::atomic<std::int64_t> huge_cost_{0};
  // How many more faults are to be of that size, before huge pages, or small ones, get another try.
  std::atomic<std::int64_t> small_turns_{0};
  std::atomic<std::int64_t> huge_turns_{0};
  std::atomic<int> strikes_{0};
};

constinit FaultCosts fault_costs;

}  // namespace

void out_of_memory(std::uint64_t size) {
  throw Error(Code::kLimit, fmt::format("out of memory: {} bytes are needed", size), ENOMEM);
}

bool are_huge_pages_cheap() { return fault_costs.favour_huge(); }

Pages::Pages(std::uint64_t size) : size_(size), huge_(sizes().huge_page) {
  const std::uint64_t mapped = size + huge_;
  void* start = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) out_of_memory(size);
  mapping_.reset(start, [mapped](void* memory) { ::munmap(memory, mapped); });
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  data_ = static_cast<std::byte*>(start) + (round_up(address, huge_) - address);
  start_over();
}

void Pages::start_over() {
  is_faulted_ = std::vector<std::atomic<bool>>(divide_up(size_, huge_));
  use_huge_pages(are_huge_pages_cheap());
}

void Pages::use_huge_pages(bool wanted) const {
  const int advice = wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE;
  if (advice_.exchange(advice) != advice) ::madvise(data_, size_ / huge_ * huge_, advice);
}

void Pages::fault_in(std::span<const std::byte> bytes) const {
  const std::uint64_t first =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(data_);
  if (bytes.empty() || !fits(first, bytes.size(), size_)) return;
  for (std::uint64_t at = first / huge_ * huge_; at < first + bytes.size(); at += huge_) {
    if (is_faulted_[at / huge_].exchange(true)) continue;
    const bool is_huge = are_huge_pages_cheap();
    use_huge_pages(is_huge);
    const std::int64_t start = microseconds(CLOCK_THREAD_CPUTIME_ID);
    ::madvise(data_ + at, std::min(huge_, size_ - at), MADV_POPULATE_WRITE);
    if (size_ - at >= huge_) fault_costs.note(is_huge, microseconds(CLOCK_THREAD_CPUTIME_ID) - start);
  }
}

}  // namespace keg::io

void keg::prefer_huge_pages(std::span<std::byte> memory) {
  const std::uint64_t huge = sizes().huge_page;
  if (memory.size() < huge || !io::are_huge_pages_cheap()) return;
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uint64_t skipped = round_up(address, huge) - address;
  const std::uint64_t size = (memory.size() - skipped) / huge * huge;
  if (size > 0) ::madvise(memory.data() + skipped, size, MADV_HUGEPAGE);
}
