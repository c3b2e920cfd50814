#include "codec/chunk.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>

#include "codec/kernels/kernels.hpp"
#include "samples.hpp"
#include "support/files.hpp"
#include "tensorkeg/error.hpp"

namespace keg::codec {
namespace {

using Buffer = std::vector<std::byte>;
using test::Random;
using test::weight;

constexpr test::FloatFormat kBf16{2, 7};
constexpr test::FloatFormat kF32{4, 23};

Buffer full_chunk(DType dtype, const std::function<std::uint64_t(std::size_t)>& value) {
  return test::values(kChunkBytes / dtype.alignment(), dtype.alignment(), value);
}

// Encodes, and checks that decoding gives the chunk back. No pointer is aligned.
Encoded round_trip(const Buffer& chunk, DType dtype, Compression compression, const Buffer& base = {}) {
  Buffer source(chunk.size() + 1);
  Buffer stored(chunk.size() + 1);
  Buffer back(chunk.size() + 1, std::byte{0xee});
  const auto odd = [](Buffer& buffer) { return std::span(buffer).subspan(1); };
  std::ranges::copy(chunk, odd(source).begin());
  const Encoded encoded = encode(odd(source), dtype, compression, base, odd(stored));
  EXPECT_LE(encoded.size, chunk.size());
  EXPECT_FALSE(name(encoded.id).empty());
  if (needs_base(encoded.id)) std::ranges::copy(base, odd(back).begin());
  EXPECT_TRUE(decode(encoded.id, odd(stored).first(encoded.size), dtype, odd(back)));
  EXPECT_TRUE(Buffer(back.begin() + 1, back.end()) == chunk);
  return encoded;
}

double percent(Encoded encoded) { return 100.0 * encoded.size / kChunkBytes; }

TEST(Chunk, AutoPicksACodecThatSuitsTheData) {
  Random r(1);
  const struct {
    const char* what;
    DType dtype;
    std::function<std::uint64_t(std::size_t)> value;
    Id id;
    double most_percent;
  } cases[] = {
      {"bf16 weights", DType::kBF16, [&](auto) { return weight(r, kBf16); }, Id::kFloat, 66.8},
      {"f32 weights", DType::kF32, [&](auto) { return weight(r, kF32); }, Id::kFloat, 83.4},
      {"c64", DType::kC64, [&](auto) { return weight(r, kF32); }, Id::kFloat, 83.4},
      {"f16 weights", DType::kF16, [&](auto) { return weight(r, {2, 10}); }, Id::kFloat, 85.6},
      {"f64 weights", DType::kF64, [&](auto) { return weight(r, {8, 52}); }, Id::kFloat, 89.5},
      {"e4m3 weights", DType::kF8E4M3FN, [&](auto) { return weight(r, {1, 3}); }, Id::kFloat, 84},
      {"e5m2 weights", DType::kF8E5M2, [&](auto) { return weight(r, {1, 2}); }, Id::kFloat, 71},
      {"f32 from bf16", DType::kF32, [&](auto) { return weight(r, kBf16) << 16; }, Id::kFloat, 33.5},
      {"f32 from f16", DType::kF32, [&](auto) { return weight(r, kF32) & ~0x1fff; }, Id::kFloat, 43},
      {"second moment", DType::kF32, [&](auto) { return weight(r, kF32) & 0x7fffffff; }, Id::kFloat, 80.4},
      {"zeros", DType::kF32, [](auto) { return 0; }, Id::kFloat, 0.02},
      {"ones", DType::kF32, [](auto) { return 0x3f800000; }, Id::kFloat, 0.02},
      {"half zeros", DType::kBF16, [&](auto) { return r.below(2) * weight(r, kBf16); }, Id::kFloat, 40},
      {"half-zero e4m3", DType::kF8E4M3FN, [&](auto) { return r.below(2) * weight(r, {1, 3}); }, Id::kFloat,
       55},
      {"pruned to +-0", DType::kBF16, [&](auto) { return weight(r, kBf16) & (r.below(2) ? 0x8000 : 0xffff); },
       Id::kFloat, 43.5},
      {"99 % zeros", DType::kF32, [&](auto) { return r.below(100) ? 0 : weight(r, kF32); }, Id::kFloat, 1.3},
      {"causal mask", DType::kF32,
       [](auto i) { return i % 1024 <= 300 + i / 1024 ? 0xff800000 : 0x3f800000; }, Id::kZstd, 0.5},
      {"token ids", DType::kI64, [&](auto) { return r.below(50257); }, Id::kFloat, 25.1},
      {"repeated rows", DType::kI32, [](auto i) { return Random(i % 128).next(); }, Id::kZstd, 0.5},
      {"padding mask", DType::kBool, [](auto i) { return i % 512 < 400; }, Id::kZstd, 0.5},
      {"random bits", DType::kBF16, [&](auto) { return r.next(); }, Id::kRaw, 100},
      {"random bytes", DType::kU8, [&](auto) { return r.next(); }, Id::kRaw, 100},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.what);
    const Encoded encoded = round_trip(full_chunk(c.dtype, c.value), c.dtype, Compression::kAuto);
    EXPECT_EQ(name(encoded.id), name(c.id));
    EXPECT_LE(percent(encoded), c.most_percent);
  }
}

TEST(Chunk, KeepsEveryPatternOfSixteenBits) {
  Random r(2);
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    for (const std::size_t first : {0, 16384, 32768, 49152}) {
      const auto value = [&](auto i) { return i % 8 == 3 ? first + i / 8 : weight(r, kBf16); };
      EXPECT_EQ(round_trip(full_chunk(dtype, value), dtype, Compression::kAuto).id, Id::kFloat);
    }
  }
}

TEST(Chunk, TakesAnySizeAndDType) {
  Random r(3);
  for (const DType dtype : {DType(DType::kF32), DType(DType::kC128), DType(DType::kQ4_0), DType::opaque(3)}) {
    for (const std::size_t size : {0, 1, 4, 31, 32, 33, 256, 1022, 20000}) {
      SCOPED_TRACE(dtype.name() + ", " + std::to_string(size));
      const Buffer chunk = test::values(size, 1, [&](auto) { return r.below(3); });
      const Buffer base = test::values(size, 1, [&](auto i) { return i == 2 ? 9 : int(chunk[i]); });
      EXPECT_EQ(round_trip(chunk, dtype, Compression::kNone).id, Id::kRaw);
      round_trip(chunk, dtype, Compression::kAuto);
      round_trip(chunk, dtype, Compression::kZstd);
      round_trip(chunk, dtype, Compression::kNone, base);
    }
  }
}

TEST(Chunk, DeltasTakeTheSmallestFormWhateverTheCompression) {
  Random r(4);
  const Buffer base = full_chunk(DType::kBF16, [&](auto) { return weight(r, kBf16); });
  const struct {
    const char* what;
    std::function<std::uint64_t(std::uint64_t)> change;
    bool is_delta;
    double most_percent;
  } cases[] = {
      {"nothing", [](auto old) { return old; }, true, 0},
      {"1 % at random", [&](auto old) { return r.below(100) ? old : r.next(); }, true, 1.7},
      {"10 % by one step", [&](auto old) { return r.below(10) ? old : old + 1; }, true, 6.5},
      {"all by a few steps", [&](auto old) { return old + 1 + r.below(4); }, true, 35},
      {"all negated", [](auto old) { return old ^ 0x8000; }, true, 0.02},
      {"all zeroed", [](auto) { return 0; }, false, 0.02},
      {"all replaced", [&](auto) { return weight(r, kBf16); }, false, 79},
  };
  for (const auto& c : cases) {
    const Buffer chunk = full_chunk(DType::kBF16, [&](auto i) {
      return c.change(std::uint64_t(base[2 * i]) | std::uint64_t(base[2 * i + 1]) << 8);
    });
    for (const Compression compression : {Compression::kNone, Compression::kAuto, Compression::kZstd}) {
      SCOPED_TRACE(std::string(c.what) + ", compression " + std::to_string(static_cast<int>(compression)));
      const Encoded encoded = round_trip(chunk, DType::kBF16, compression, base);
      EXPECT_LE(percent(encoded), c.most_percent);
      if (compression != Compression::kZstd || c.is_delta) {
        EXPECT_EQ(needs_base(encoded.id), c.is_delta);
      }
    }
  }
}

// These are put together from docs/format-codecs.md, not by the encoder. A delta's base is all 0xee.
TEST(Chunk, ReadsTheDocumentedLayout) {
  const struct {
    const char* what;
    Id id;
    const char* stored;
    const char* chunk;
  } cases[] = {
      {"the page's example", Id::kFloat, "12 00 0000 0000008040000000 0001 017f 5d 0300 807e80",
       "803f 0040 803f 80bf c03f 003f 803f 0040"},
      {"two tiers and a constant", Id::kFloat, "01 00 0082 02aabbcc 05 06 0300 01dd 02 0200 11",
       "aa bb cc 11 dd 11"},
      {"noise", Id::kFloat, "01 00 8180 03 05 10", "91 11 90"},
      {"spare bits set", Id::kFloat, "01 00 0001 01aa f9 0200 0102", "aa 01 02"},
      {"masked", Id::kFloat, "02 01 0200 0000 05 0000 1122 0080 33", "0000 1133 0000 2233"},
      {"signed", Id::kFloat, "12 02 0100 0000 05 0000 03 0000 00 0000 7f", "0080 80bf 0000"},
      {"sparse", Id::kFloat, "01 03 0200 0200 0000 0102 0000 aabb", "00 aa 00 00 bb 00"},
      {"sparse delta", Id::kXor, "02 03 0100 0100 0000 01 0000 01 0000 02", "eeee efec eeee"},
      {"dense delta", Id::kXor, "01 00 0080 0f", "e1 e1"},
      {"zstd", Id::kZstd, "28b52ffd 20 03 190000 616263", "616263"},
      {"same", Id::kSame, "", "eeee"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.what);
    const Bytes expected = test::from_hex(c.chunk);
    Buffer chunk(expected.size(), std::byte{0xee});
    ASSERT_TRUE(decode(c.id, test::from_hex(c.stored), DType::kU8, chunk));
    EXPECT_EQ(test::to_hex(chunk), test::to_hex(expected));
  }
}

TEST(Chunk, RefusesWhatBreaksTheLayout) {
  const struct {
    const char* why;
    Id id;
    const char* stored;
    std::size_t size;
  } cases[] = {
      {"no bytes", Id::kFloat, "", 2},
      {"width 3", Id::kFloat, "03 00 008001 008001 008001", 3},
      {"width does not divide the size", Id::kFloat, "02 00 008001 008001", 3},
      {"exponent flag on one byte", Id::kFloat, "11 00 008001", 2},
      {"unknown mode", Id::kFloat, "01 04 008001", 2},
      {"eight tiers", Id::kFloat, "01 00 008801", 2},
      {"code of no bits", Id::kFloat, "01 00 0001 00 0000", 2},
      {"code of five bits", Id::kFloat, "01 00 0001 05", 2},
      {"too few escapes", Id::kFloat, "01 00 0001 01aa 00 0100 01", 2},
      {"too many escapes", Id::kFloat, "01 00 0001 01aa 03 0100 01", 2},
      {"more escapes than codes", Id::kFloat, "01 00 0081 01aa 00 ffff 01", 2},
      {"ends early", Id::kFloat, "01 00 0000 01", 2},
      {"a byte too many", Id::kFloat, "01 00 008001 00", 2},
      {"mask keeps other than it says", Id::kFloat, "01 01 0100 000000 008001", 2},
      {"mask keeps more than all", Id::kFloat, "01 01 ffff 000000 008001", 2},
      {"gap past the end", Id::kXor, "01 03 0100 0100 000002 008001", 2},
      {"value without a gap", Id::kXor, "01 03 0200 0100 000000 008001", 2},
      {"gap without a value", Id::kXor, "01 03 0100 0200 008000 008001", 2},
      {"more gaps than values", Id::kXor, "01 03 0000 ffff 0080ff 0000", 2},
      {"4,097 sparse values", Id::kXor, "01 03 0110 0110 008000 008001", 5000},
      {"raw of another size", Id::kRaw, "00", 2},
      {"zstd of another size", Id::kZstd, "28b52ffd 20 03 190000 616263", 4},
      {"two zstd frames", Id::kZstd, "28b52ffd 20 01 090000 61 28b52ffd 20 01 090000 61", 2},
      {"same with bytes", Id::kSame, "00", 2},
      {"unknown id", static_cast<Id>(9), "0000", 2},
  };
  for (const auto& c : cases) {
    Buffer chunk(c.size);
    EXPECT_FALSE(decode(c.id, test::from_hex(c.stored), DType::kU8, chunk)) << c.why;
  }
}

// The choice is made once, so each case runs in a new process.
TEST(ChunkDeathTest, TheEnvironmentForcesAKernel) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto print_choice = [](const char* forced) {
    setenv("TENSORKEG_KERNEL", forced, 1);
    try {
      std::cerr << "chose " << chosen_kernels().name;
    } catch (const Error& error) {
      std::cerr << error.what();
    }
    std::_Exit(0);
  };
  for (const Kernels* kernels : usable_kernels()) {
    EXPECT_EXIT(print_choice(kernels->name), testing::ExitedWithCode(0),
                std::string("chose ") + kernels->name);
  }
  EXPECT_EXIT(print_choice(""), testing::ExitedWithCode(0),
              std::string("chose ") + usable_kernels().back()->name);
  EXPECT_EXIT(print_choice("mmx"), testing::ExitedWithCode(0), "TENSORKEG_KERNEL must name .*: scalar");
}

}  // namespace
}  // namespace keg::codec
