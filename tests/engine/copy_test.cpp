#include <random>

#include "core/strided.hpp"
#include "support/sizes.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/channel.hpp"

// Sources, bases and destinations that share memory.
namespace keg::test {
namespace {

constexpr std::int64_t kValues = 200'000;

Tensor low_bytes(std::uint64_t seed) {
  Tensor tensor = random_tensor(DType::kU32, {kValues}, seed);
  for (std::uint32_t& value : tensor.values<std::uint32_t>()) value &= 0xfff;
  return tensor;
}

Bytes bytes_of(const Value& tree, const WriteOptions& options = {}) {
  Bytes bytes;
  save(bytes, tree, options);
  return bytes;
}

Value views_of(const Tensor& memory, const std::vector<Slice>& slices) {
  List views;
  for (const Slice& slice : slices) views.emplace_back(memory.slice({slice}));
  return views;
}

// What each call must come to.
void copy_in_order(const Value& source, const Value& destination) {
  List before;
  for (const Value& item : source.as_list()) before.emplace_back(item.as_tensor().clone());
  for (std::size_t i = 0; i < before.size(); ++i)
    copy_elements(before[i].as_tensor(), destination[i].as_tensor());
}

TEST(Copy, GivesWhatCopyingInOrderWould) {
  const WithSizes chosen({.page = sizes().page, .task = 16 << 10});
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    std::vector<Slice> from;
    std::vector<Slice> to;
    for (int i = 0; i < 2 + round % 3; ++i) {
      const std::int64_t size = 1 + random() % (kValues / 2 - 1);
      for (std::vector<Slice>* slices : {&from, &to}) {
        const std::int64_t step = random() % 4 == 0 ? 2 : 1;
        const std::int64_t start = random() % 3 == 0 ? 0 : random() % (kValues - size * step);
        slices->push_back({start, start + size * step, step});
      }
      if (random() % 4 == 0) to.back() = from.back();
    }
    const Tensor original = low_bytes(round);
    const Tensor other = low_bytes(round + 100);

    const Tensor expected = original.clone();
    Tensor memory = original.clone();
    copy_in_order(views_of(expected, from), views_of(expected, to));
    read_into(views_of(memory, from), views_of(memory, to), {.threads = 3});
    ASSERT_EQ(memory, expected) << "from memory";

    copy_elements(original, expected);
    copy_in_order(views_of(other, from), views_of(expected, to));
    memory = original.clone();
    load_into(bytes_of(views_of(other, from), {.compression = Compression::kAuto}), views_of(memory, to),
              {.threads = 3});
    ASSERT_EQ(memory, expected) << "from a file";

    const Tensor next = original.clone();
    for (std::int64_t i = 0; i < kValues; i += 97) next.values<std::uint32_t>()[i] ^= 5;
    copy_elements(original, expected);
    copy_in_order(views_of(next, from), views_of(expected, to));
    memory = original.clone();
    load_into(bytes_of(views_of(next, from), {.base = views_of(original, from)}), views_of(memory, to),
              {.base = views_of(memory, from), .threads = 3});
    ASSERT_EQ(memory, expected) << "from a delta";
  }
}

TEST(Copy, SwapsTensors) {
  const Tensor a = low_bytes(1);
  const Tensor b = low_bytes(2);
  read_into(List{b, a}, List{a, b});
  EXPECT_EQ(a, low_bytes(2));
  EXPECT_EQ(b, low_bytes(1));
}

TEST(Copy, AppliesADeltaOnceToAFlatBufferAndItsViews) {
  const auto state_of = [](const Tensor& flat) {
    return Value(
        Map{{"flat", flat}, {"w", flat.reshape({100, kValues / 100})}, {"q", flat.slice({{0, 1000}})}});
  };
  const Tensor next = low_bytes(1);
  next.values<std::uint32_t>()[5] ^= 1;
  next.values<std::uint32_t>()[kValues - 5] ^= 1;
  const WriteOptions against{.base = state_of(low_bytes(1))};

  Tensor live = low_bytes(1);
  load_into(bytes_of(state_of(next), against), state_of(live), {.base = state_of(live)});
  EXPECT_EQ(live, next);

  live = low_bytes(1);
  std::pair<Channel, Channel> ends = Channel::pair();
  ends.first.send(state_of(next), against);
  // "q" gets new memory, and its base is one of the destinations.
  Value into = state_of(live);
  into.as_map().erase("q");
  EXPECT_EQ(ends.second.receive({.into = into, .read = {.base = state_of(live)}}), state_of(next));
  EXPECT_EQ(live, next);
}

TEST(Copy, ReadsAnInputThatItsDestinationsLieIn) {
  Bytes bytes(Message(List{low_bytes(1), low_bytes(2)}).size());
  Message(List{low_bytes(1), low_bytes(2)}).copy_to(bytes);
  const std::span<std::byte> buffer(bytes);
  const Value views = decode_message({&buffer, 1}, {}, {.mmap = true});
  load_into(bytes, List{views[1], views[0]});
  EXPECT_EQ(views, Value(List{low_bytes(2), low_bytes(1)}));
}

TEST(Copy, RefusesADestinationThatOverlapsItself) {
  const Tensor memory = low_bytes(1);
  const Tensor windows =
      Tensor::share(nullptr, memory.data(), DType::kU32, {2, 3, 3}, {.strides = {1000, 1, 1}});
  EXPECT_FAILS(read_into(windows.clone(), windows), Code::kInvalidArgument, "share memory");
  EXPECT_EQ(memory, low_bytes(1));
  const Tensor interleaved = Tensor::share(nullptr, memory.data(), DType::kU32, {3, 2}, {.strides = {2, 3}});
  read_into(random_tensor(DType::kU32, {3, 2}, 5), interleaved);
  EXPECT_EQ(interleaved, random_tensor(DType::kU32, {3, 2}, 5));
}

}  // namespace
}  // namespace keg::test
