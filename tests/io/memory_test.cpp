#include "io/memory.hpp"

#include <sys/mman.h>

#include <cstring>
#include <numeric>
#include <random>

#include "support/sizes.hpp"
#include "support/values.hpp"
#include "tensorkeg/memory.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace keg::test {
namespace {

using Memory = std::vector<std::shared_ptr<std::byte>>;

std::byte mark_of(std::size_t number) { return static_cast<std::byte>(1 + number % 255); }

Memory allocate_marked(const std::vector<std::uint64_t>& wanted) {
  Memory memory = io::allocate(wanted);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory[i].get()) % 64, 0);
    std::memset(memory[i].get(), static_cast<int>(mark_of(i)), wanted[i]);
  }
  return memory;
}

void drop_in_turn(const std::vector<std::uint64_t>& wanted, const std::vector<std::size_t>& order) {
  Memory memory = allocate_marked(wanted);
  for (const std::size_t i : order) {
    const std::byte* bytes = memory[i].get();
    const bool is_whole =
        wanted[i] == 0 || (bytes[0] == mark_of(i) && std::memcmp(bytes, bytes + 1, wanted[i] - 1) == 0);
    ASSERT_TRUE(is_whole) << "tensor " << i << " of " << wanted[i] << " bytes";
    memory[i].reset();
  }
}

TEST(Memory, DroppingATensorChangesNoOther) {
  std::mt19937 random(1);
  for (const std::uint64_t page : {sizes().page, std::uint64_t{64} << 10}) {
    const WithSizes chosen({.page = page, .kept_memory = 24 << 20});
    std::vector<std::vector<std::uint64_t>> cases{std::vector<std::uint64_t>(448, 196'608),
                                                  std::vector<std::uint64_t>(204, 200 << 10),
                                                  {0},
                                                  {0, 0, 3 << 20, 0}};
    for (const std::uint64_t edge : {page, sizes().small_tensor, 32 * page}) {
      for (const std::uint64_t size : {edge - 1, edge, edge + 1})
        cases.emplace_back(std::min<std::uint64_t>(600, (40 << 20) / size), size);
    }
    for (const std::uint64_t size : {sizes().huge_page - page, sizes().huge_page, sizes().huge_page + 1}) {
      cases.push_back({size});
      cases.push_back({size - page, 1});
    }
    std::ranges::generate(cases.emplace_back(2000), [&] { return random() % (1 << random() % 19); });

    for (const std::vector<std::uint64_t>& wanted : cases) {
      std::vector<std::size_t> order(wanted.size());
      std::iota(order.begin(), order.end(), 0);
      drop_in_turn(wanted, order);
      drop_in_turn(wanted, {order.rbegin(), order.rend()});
      std::ranges::shuffle(order, random);
      drop_in_turn(wanted, order);
    }
  }
}

TEST(Memory, KeepsOnlyThePagesOfWhatIsKept) {
  const std::uint64_t page = sizes().page;
  const WithSizes chosen({.page = page});
  const std::vector<std::uint64_t> wanted(2000, 5 * page);
  Memory memory = allocate_marked(wanted);
  std::byte* first = memory[0].get();
  for (std::size_t i = 0; i < memory.size(); ++i) {
    if (i % 100 != 0) memory[i].reset();
  }
  std::vector<unsigned char> resident(5 * wanted.size());
  ASSERT_EQ(::mincore(first, resident.size() * page, resident.data()), 0);
  const auto kept = std::ranges::count_if(resident, [](unsigned char state) { return (state & 1) != 0; });
  EXPECT_GE(kept, 5 * 20);
  EXPECT_LE(kept, 5 * 20 + 2 * sizes().huge_page / page);
}

std::uint64_t resident_bytes(std::byte* start, std::uint64_t size) {
  std::vector<unsigned char> pages(size / sizes().page);
  if (::mincore(start, size, pages.data()) != 0) return 0;
  return sizes().page * std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; });
}

TEST(Memory, ServesTheNextLoadOnceAllOfItIsDropped) {
  free_kept_memory();
  const WithSizes chosen({.page = sizes().page, .kept_memory = 64 << 20});
  const std::vector<std::uint64_t> wanted(8, 1 << 20);
  Memory first = allocate_marked(wanted);
  std::byte* start = first[0].get();
  first.resize(1);
  EXPECT_NE(allocate_marked(wanted)[0].get(), start);
  EXPECT_EQ(start[0], mark_of(0));
  free_kept_memory();
  first.clear();
  const Memory again = allocate_marked(wanted);
  EXPECT_EQ(again[0].get(), start);

  // What has been written since is not the kernel's to take, nor ours.
  ::madvise(start, 8 << 20, MADV_PAGEOUT);
  free_kept_memory();
  for (std::size_t i = 0; i < again.size(); ++i)
    EXPECT_EQ(std::count(again[i].get(), again[i].get() + wanted[i], mark_of(i)), wanted[i]);
}

TEST(Memory, KeepsNoMoreThanItsBoundAndAddsNothingToAPeak) {
  free_kept_memory();
  const WithSizes chosen({.page = sizes().page, .kept_memory = 8 << 20});
  Memory memory = allocate_marked(std::vector<std::uint64_t>(16, 2 << 20));
  std::byte* dropped = memory[1].get();
  memory.resize(1);
  EXPECT_LE(resident_bytes(dropped, 30 << 20), 8 << 20);
  const Memory other = allocate_marked({6 << 20});
  EXPECT_LE(resident_bytes(dropped, 30 << 20), 2 << 20);
  free_kept_memory();
  EXPECT_EQ(resident_bytes(dropped, 30 << 20), 0);
}

#ifdef __SANITIZE_ADDRESS__
TEST(Memory, IsPoisonedPastATensorAndOnceItIsGone) {
  const std::vector<std::uint64_t> wanted(4, (1 << 20) + 64);
  Memory memory = allocate_marked(wanted);
  std::byte* second = memory[1].get();
  EXPECT_EQ(__asan_region_is_poisoned(second, wanted[1]), nullptr);
  EXPECT_TRUE(__asan_address_is_poisoned(second + wanted[1]));
  memory[1].reset();
  EXPECT_TRUE(__asan_address_is_poisoned(second));
}
#endif

TEST(Memory, RefusesWhatNoMachineHas) {
  for (const std::uint64_t size : {std::uint64_t{1} << 55, std::uint64_t{1} << 61, UINT64_MAX}) {
    EXPECT_FAILS(io::allocate(std::vector<std::uint64_t>(9, size)), Code::kLimit, "out of memory");
  }
}

TEST(Memory, ABufferIsAlignedForDirectIo) {
  io::Buffer buffer;
  for (const std::uint64_t size :
       {io::kAlignment, sizes().huge_page - 1, sizes().huge_page, 3 * sizes().huge_page}) {
    const std::span<std::byte> bytes = buffer.get(size);
    EXPECT_EQ(bytes.size(), size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(bytes.data()) % io::kAlignment, 0);
    std::ranges::fill(bytes, std::byte{1});
  }
}

}  // namespace
}  // namespace keg::test
