#include "support/values.hpp"
#include "tensorkeg/archive.hpp"

// Deltas against deltas.
namespace keg::test {
namespace {

// The next link, opened.
Value delta_to(const Tensor& next, const Tensor& last, const Value& chain) {
  Bytes bytes;
  save(bytes, next, {.base = last});
  return open(std::move(bytes), {.base = chain}).tree();
}

Tensor changed_at(const Tensor& tensor, std::size_t place) {
  Tensor next = tensor.clone();
  ++next.values<std::uint32_t>()[place % next.element_count()];
  return next;
}

TEST(Chain, MayBeLongerThanAStackIsDeep) {
  const Tensor first = random_tensor(DType::kU32, {64});
  const Tensor live = first.clone();
  Tensor last = first;
  Value chain = live;
  for (int i = 0; i < 30'000; ++i) {
    const Tensor next = i % 10 == 0 ? changed_at(last, i) : last.clone();
    chain = delta_to(next, last, chain);
    last = next;
  }
  EXPECT_EQ(read(chain).as_tensor(), last);
  read_into(chain, live);
  EXPECT_EQ(live, last);
  EXPECT_FAILS(read(chain), Code::kBase, "wrong or changed base");
}

TEST(Chain, FollowsATensorThatShrinksAndGrows) {
  const Tensor pool = random_tensor(DType::kU32, {200'000});
  Tensor last = pool.slice({{0, 140'000}}).clone();
  Value chain = last;
  for (const std::int64_t size : {139'000, 131'073, 131'072, 70'000, 65'000, 150'000, 149'999}) {
    const Tensor next = changed_at(pool.slice({{0, size}}), size - 1);
    chain = delta_to(next, last, chain);
    last = next;
    EXPECT_EQ(read(chain).as_tensor(), last) << size;
    EXPECT_EQ(read(chain.as_tensor().slice({{-9}})).as_tensor(), last.slice({{-9}})) << size;
  }
}

TEST(Chain, HasALimitOnBasesThatAreViewsOfDeltas) {
  Tensor last = random_tensor(DType::kU32, {500});
  Value chain = last;
  for (int links = 1; links <= 101; ++links) {
    const Tensor next = changed_at(last.slice({{1}}), links);
    chain = delta_to(next, last.slice({{1}}), chain.as_tensor().slice({{1}}));
    last = next;
    if (links == 100) {
      EXPECT_EQ(read(chain).as_tensor(), last);
    }
  }
  EXPECT_FAILS(read(chain), Code::kLimit, "more than 100", "views of other deltas");
}

}  // namespace
}  // namespace keg::test
