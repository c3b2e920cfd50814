#include "device/decoding.hpp"

#include "codec/checksum.hpp"
#include "codec/chunk.hpp"
#include "codec/floats.hpp"
#include "codec/samples.hpp"
#include "device/fixture.hpp"
#include "support/files.hpp"
#include "tensorkeg/archive.hpp"

// Chunks that the device checks and decodes by itself.
namespace keg::test {
namespace {

using DeviceDecoding = DeviceTest;

constexpr struct {
  DType dtype;
  FloatFormat format;
} kFloats[] = {{DType::kF8E4M3FN, {1, 3}},
               {DType::kBF16, {2, 7}},
               {DType::kF16, {2, 10}},
               {DType::kF32, {4, 23}},
               {DType::kF64, {8, 52}}};

// Values that are stored as dense, masked, signed and sparse blocks.
constexpr struct {
  int one_in;
  bool signed_zeros;
} kFills[] = {{1, false}, {2, false}, {2, true}, {50, false}, {900, false}};

Bytes float_bytes(Random& random, FloatFormat format, std::size_t count, int one_in = 1,
                  bool signed_zeros = false) {
  return values(count, format.bytes, [&](auto) {
    const std::uint64_t value = weight(random, format);
    const std::uint64_t sign = std::uint64_t{1} << (8 * format.bytes - 1);
    return random.below(one_in) == 0 ? value : signed_zeros ? value & sign : 0;
  });
}

Tensor bf16_weights(std::int64_t count, std::uint64_t seed = 1) {
  Random random(seed);
  const Bytes bytes = float_bytes(random, {2, 7}, count);
  return Tensor::borrow(std::span(bytes), DType::kBF16, {count}).clone();
}

Bytes compressed(const Value& tree) {
  Bytes bytes;
  save(bytes, tree, {.compression = Compression::kAuto});
  return bytes;
}

TEST_F(DeviceDecoding, AcceptsAndGivesExactlyWhatTheCpuDoes) {
  device::Driver& driver = device::driver_for(kFirst);
  ASSERT_TRUE(driver.can_decode(kFirst));
  Random random(1);
  int refused = 0;
  for (const auto& [dtype, format] : kFloats) {
    for (const auto [one_in, signed_zeros] : kFills) {
      for (const std::size_t count :
           {std::size_t{1}, std::size_t{333}, 32768 + std::size_t{format.bytes < 8}}) {
        const Bytes plain = float_bytes(random, format, count, one_in, signed_zeros);
        Bytes sound(plain.size() + 100);
        const codec::Layout layout{format.bytes, dtype == DType::kBF16 || dtype == DType::kF32};
        sound.resize(codec::float_encode(codec::chosen_kernels(), plain, {}, layout, sound).value());

        for (int round = 0; round < (rig->decoded_chunks() && count > 333 ? 2 : 12); ++round) {
          SCOPED_TRACE(testing::Message() << dtype.name() << " " << one_in << " " << count << " " << round);
          Bytes stored = sound;
          const std::size_t reach = round % 2 == 0 ? std::min<std::size_t>(stored.size(), 24) : stored.size();
          if (round != 0) stored[random.below(reach)] ^= static_cast<std::byte>(1 << random.below(8));
          if (round == 11) stored.resize(random.below(stored.size()));
          // One byte on either side shows a write out of bounds, and leaves the values unaligned.
          const std::size_t margin = round % 3 == 0 ? 16 : 1;
          Bytes expected(plain.size() + 2 * margin, std::byte{0x55});
          const Tensor on_host = Tensor::borrow(std::span(expected), DType::kU8, {std::ssize(expected)});
          const Tensor memory = to_device(on_host);
          const bool is_valid = codec::decode(codec::Id::kFloat, stored, dtype,
                                              std::span(expected).subspan(margin, plain.size()));
          bool was_blamed = false;
          device::Decoding decoding;
          decoding.add(
              {kFirst},
              {.to = memory.data() + margin,
               .size = static_cast<std::uint32_t>(plain.size()),
               .stored_size = static_cast<std::uint32_t>(stored.size()),
               .crc = codec::crc32c(stored)},
              [&](std::byte* pinned) { std::ranges::copy(stored, pinned); },
              [&](const std::byte*) { was_blamed = true; });
          decoding.finish();
          ASSERT_EQ(was_blamed, !is_valid);
          refused += was_blamed ? 1 : 0;
          const Tensor found = to_host(memory);
          if (!is_valid) std::ranges::copy(found.bytes().subspan(margin, plain.size()), &expected[margin]);
          ASSERT_EQ(found, on_host);
        }
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(DeviceDecoding, TakesWholeChunksOfDenseTensorsAndLeavesTheRestToTheCpu) {
  constexpr std::int64_t kChunk = codec::kChunkBytes / 2;
  const Tensor large = bf16_weights(20 * kChunk);
  const TempDir folder;
  const struct {
    const char* what;
    Tensor saved;
    std::vector<Slice> slices;
    int chunks;
  } cases[] = {
      {"more than a buffer holds", large, {}, 20},
      {"just under the least", bf16_weights(16383), {}, 0},
      {"the least", bf16_weights(16384), {}, 1},
      {"a short last chunk", bf16_weights(kChunk + 20001), {}, 2},
      {"a slice", large, {{kChunk - 3, 3 * kChunk + 5}}, 2},
      {"every other value", large, {{0, 2 * kChunk, 2}}, 0},
      {"random bits", random_tensor(DType::kBF16, {kChunk}), {}, 0},
  };
  for (const auto& [what, tensor, slices, chunks] : cases) {
    SCOPED_TRACE(what);
    write_file(folder / "file.keg", compressed(tensor));
    const std::optional<int> before = rig->decoded_chunks();
    EXPECT_EQ(to_host(open(folder / "file.keg", {.device = kFirst}).read({}, slices)), tensor.slice(slices));
    if (before) {
      EXPECT_EQ(*rig->decoded_chunks() - *before, chunks);
    }
  }
}

TEST_F(DeviceDecoding, TakesMoreChunksThanABufferLists) {
  Random random(1);
  List tensors;
  for (int i = 0; i < 70; ++i) {
    const Bytes bytes = float_bytes(random, {4, 23}, 8192);
    tensors.emplace_back(Tensor::borrow(std::span(bytes), DType::kF32, {8192}).clone());
  }
  for (const Device device : {kFirst, last()}) {
    EXPECT_EQ(all_to_host(load(compressed(tensors), {.device = device})), Value(tensors));
  }
}

TEST_F(DeviceDecoding, WritesNothingOfADamagedChunkAndNamesIt) {
  const Tensor tensor = bf16_weights(400'000);
  const Bytes sound = compressed(Map{{"w", tensor}});
  for (const std::size_t at : {std::size_t{100}, sound.size() / 2, sound.size() - 2000}) {
    Bytes bytes = sound;
    bytes[at] ^= std::byte{1};
    EXPECT_FAILS(load(bytes, {.device = kFirst}), Code::kCorrupt, "\"w\"", "crc32c");
    const Tensor destination = to_device(tensor);
    EXPECT_FAILS(load_into(bytes, Map{{"w", destination}}), Code::kCorrupt, "\"w\"", "crc32c");
    EXPECT_EQ(to_host(destination), tensor);
  }
}

TEST_F(DeviceDecoding, FollowsTheWorkOnTheCallersStream) {
  const Tensor before = bf16_weights(300'000, 1);
  const Tensor after = bf16_weights(300'000, 2);
  const Bytes file = compressed(after);
  for (void* stream : {static_cast<void*>(nullptr), rig->new_stream(0), rig->per_thread_stream()}) {
    const device::Queue queue{kFirst, stream};
    const Tensor tensor = to_device(before).with_stream(stream);
    const Tensor seen = to_device(after);
    rig->copy_later(queue, seen.data(), tensor.data(), tensor.byte_size());
    load_into(file, tensor);
    EXPECT_EQ(to_host(tensor), after);
    rig->synchronise(queue);
    EXPECT_EQ(to_host(seen), before);
  }
}

TEST_F(DeviceDecoding, ReportsAFailureOfAnyCall) {
  const Tensor tensor = bf16_weights(150'000);
  const Bytes file = compressed(tensor);
  ASSERT_TRUE(device::driver_for(kFirst).can_decode(kFirst));
  bool was_spared = false;
  for (int calls = 0; !was_spared; ++calls) {
    rig->fail_after(calls);
    try {
      const Value back = load(file, {.device = kFirst});
      was_spared = rig->fail_after(-1);
      ASSERT_TRUE(was_spared);
      EXPECT_EQ(to_host(back.as_tensor()), tensor);
    } catch (const Error& error) {
      ASSERT_FALSE(rig->fail_after(-1)) << error.what();
      EXPECT_NE(std::string_view(error.what()).find("cuda:0"), std::string::npos) << error.what();
    }
    ASSERT_EQ(rig->leftovers(), 0);
  }
}

}  // namespace
}  // namespace keg::test
