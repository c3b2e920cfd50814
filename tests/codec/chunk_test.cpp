#include "codec/chunk.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>

#include "codec/changes.hpp"
#include "codec/floats.hpp"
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
      {"steps", Id::kSteps, "00000000 0201 000105 01ff 0161", "edee eeee f2ee eeee"},
      {"two classes and an outlier", Id::kSteps, "00000000 0102dc 0000 800101 81ff 00 0102", "ee ed ec"},
      {"overwrite", Id::kOverwrite, "00000000 02 010103 1122", "eeee 1122 eeee"},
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
      {"steps of width 8", Id::kSteps, "00000000 0801 0000 01ff 00", 8},
      {"no class", Id::kSteps, "00000000 0100 01ff 00", 2},
      {"classes that do not rise", Id::kSteps, "00000000 010200 0000 0000 01ff 00", 2},
      {"gaps of 21 low bits", Id::kSteps, "00000000 0101 1500 01ff 00", 2},
      {"steps of 33 low bits", Id::kSteps, "00000000 0101 0000 21ff 00", 2},
      {"codes past the last size", Id::kSteps, "00000000 0101 0000 0100 01ff 00", 2},
      {"a stream past the end", Id::kSteps, "00000000 0101 0000 01ff 02 00", 2},
      {"an outlier past the chunk", Id::kSteps, "00000000 0101 0000 01ff 00 0200", 2},
      {"half an outlier", Id::kSteps, "00000000 0101 0000 01ff 00 00", 2},
      {"too few new values", Id::kOverwrite, "00000000 01 000103 11", 2},
      {"too many new values", Id::kOverwrite, "00000000 01 000101 1122", 2},
      {"unknown id", static_cast<Id>(9), "0000", 2},
  };
  for (const auto& c : cases) {
    Buffer chunk(c.size);
    EXPECT_FALSE(decode(c.id, test::from_hex(c.stored), DType::kU8, chunk)) << c.why;
  }
}

TEST(Chunk, ThePagesExampleOfSteps) {
  Bytes chunk = test::from_hex("803f 803f 0040 80bf");
  ASSERT_TRUE(decode(Id::kSteps, test::from_hex("00000000 0201 000105 01ff 0161"), DType::kBF16, chunk));
  EXPECT_EQ(chunk, test::from_hex("813f 803f fc3f 80bf"));
}

TEST(Chunk, StepsLeadFromEveryBitPatternToAnother) {
  Random r(1);
  for (const int width : {1, 2, 4}) {
    for (const std::uint32_t far : {1U, 0x80U, 0x7fffU, 0x8000U, 0x80000000U, 0U}) {
      const auto old = [&](std::size_t i) { return width == 4 ? i << 16 | (i % 2 != 0 ? 0xffff : 0) : i; };
      const Buffer base = test::values(65536, width, old);
      const Buffer chunk = test::values(65536, width, [&](std::size_t i) {
        return far == 0     ? (width == 1 ? i >> 8 : r.next())
               : i % 3 == 0 ? old(i) ^ far
               : i % 3 == 1 ? old(i) + far
                            : old(i) - far;
      });
      Buffer stored(8 * chunk.size());
      stored.resize(
          steps_encode(chosen_kernels(), chunk, base, width, width == 1 ? 4 : 8, stored).value_or(0));
      Buffer back = base;
      EXPECT_TRUE(steps_decode(chosen_kernels(), stored, back) && back == chunk) << width << " " << far;
    }
  }
}

TEST(Chunk, StepsHalveRealUpdatesAndNeverLoseToTheXor) {
  Random r(1);
  const Buffer base = full_chunk(DType::kBF16, [&](auto) { return weight(r, kBf16); });
  const auto at = [&](std::size_t i) {
    return static_cast<unsigned>(base[2 * i]) | static_cast<unsigned>(base[2 * i + 1]) << 8;
  };
  for (const std::size_t one_in : {5000, 200, 33, 31, 17, 15, 9, 7, 2, 1}) {
    const std::function<std::uint64_t(std::size_t)> kinds[] = {
        [&](std::size_t i) { return test::updated(r, at(i), kBf16, one_in); },
        [&](std::size_t i) { return at(i) ^ (i % one_in == 0 ? 1 : 0); },
        [&](std::size_t i) { return at(i) + (i / 512 % one_in == 0 ? 1 : 0); },
        [&](std::size_t i) { return r.below(one_in) == 0 ? r.next() : at(i); },
        [&](std::size_t i) { return at(i) ^ (r.below(one_in) == 0 ? 0x8000 : 0); },
    };
    for (const auto& kind : kinds) {
      const Buffer chunk = full_chunk(DType::kBF16, kind);
      Buffer out(4 * kChunkBytes);
      std::size_t least = 0;
      static_cast<void>(steps_encode(chosen_kernels(), chunk, base, 2, 8, out, &least));
      const std::size_t by_xor = float_encode(chosen_kernels(), chunk, base, {2, true}, out).value_or(0);
      EXPECT_LE(least, by_xor) << one_in;
      const bool is_real = &kind == kinds && one_in < 5000;
      EXPECT_LE(round_trip(chunk, DType::kBF16, Compression::kNone, base).size,
                is_real ? by_xor * 65 / 100 : by_xor)
          << one_in;
    }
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
