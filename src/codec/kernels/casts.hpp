#pragma once

#include "codec/kernels/kernels.hpp"

// The loops of the casts. They have no branches and fixed lengths, so the compiler turns them into the
// vectors of whichever instruction set includes this file. `Set` only keeps those copies apart.
//
// A product of a scale and a quantised number is exact wherever something is added to it, so a fused
// multiply-add gives the same bits.
namespace keg::codec {

template <class Set>
class CastLoops {
 public:
  static constexpr CastKernels all() { return {widen, narrow}; }

 private:
  using U16 = std::uint16_t;
  using U32 = std::uint32_t;
  using I8 = std::int8_t;
  using AnyFloat [[gnu::aligned(1), gnu::may_alias]] = float;
  using Any32 [[gnu::aligned(1), gnu::may_alias]] = U32;
  using Any16 [[gnu::aligned(1), gnu::may_alias]] = U16;
  using In = const Byte* __restrict;
  using Out = AnyFloat* __restrict;
  static constexpr int kGroup = CastKernels::kGroup;
  static constexpr U32 kInfinity = 0x7f800000;

  [[gnu::always_inline]] static float as_float(U32 bits) { return __builtin_bit_cast(float, bits); }
  [[gnu::always_inline]] static U32 bits_of(float value) { return __builtin_bit_cast(U32, value); }
  // A conditional expression with floats in it would stay a branch, in case that they trap.
  [[gnu::always_inline]] static U32 choose(bool first, U32 a, U32 b) { return b ^ ((a ^ b) & -U32{first}); }

  // It never computes with a subnormal float, so a process that flushes those gets the same.
  [[gnu::always_inline]] static float from_f16(U32 half) {
    const U32 size = half & 0x7fff;
    const U32 normal = (size << 13) + choose(size >= 0x7c00, 224U << 23, 112U << 23);
    const U32 subnormal = bits_of(static_cast<float>(static_cast<int>(size)) * 0x1p-24F);
    return as_float(choose(size < 0x400, subnormal, normal) | (half & 0x8000) << 16);
  }
  [[gnu::always_inline]] static float scale_at(const Byte* at) { return from_f16(at[0] | at[1] << 8); }

  static void f16(In in, Out out) {
    for (int i = 0; i < kGroup; ++i) out[i] = from_f16(reinterpret_cast<const Any16*>(in)[i]);
  }
  static void bf16(In in, Out out) {
    for (int i = 0; i < kGroup; ++i) out[i] = as_float(U32{reinterpret_cast<const Any16*>(in)[i]} << 16);
  }

  // GGUF's blocks, as ggml lays them out. Each is first unpacked into a byte for each element.

  template <int kCount>
  [[gnu::always_inline]] static void scale(const I8* __restrict numbers, float by, Out out) {
    for (int i = 0; i < kCount; ++i) out[i] = by * static_cast<float>(numbers[i]);
  }
  template <int kCount>
  [[gnu::always_inline]] static void scale(const I8* __restrict numbers, float by, float plus, Out out) {
    for (int i = 0; i < kCount; ++i) out[i] = by * static_cast<float>(numbers[i]) + plus;
  }
  // The low halves of the bytes, and then the high ones.
  template <int kBytes>
  [[gnu::always_inline]] static void nibbles(In in, I8* __restrict out) {
    for (int i = 0; i < kBytes; ++i) out[i] = static_cast<I8>(in[i] & 15);
    for (int i = 0; i < kBytes; ++i) out[kBytes + i] = static_cast<I8>(in[i] >> 4);
  }
  // 256 numbers of two bits: each half has 32 bytes, and takes their lowest bits first.
  [[gnu::always_inline]] static void pairs(In in, I8* __restrict out) {
#pragma GCC unroll 8
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < 32; ++i)
        out[32 * run + i] = static_cast<I8>(in[run / 4 * 32 + i] >> run % 4 * 2 & 3);
    }
  }

  // Q4_0, Q4_1, Q5_0 and Q5_1.
  template <int kBits, bool kHasMinimum>
  static void legacy(In in, Out out) {
    const Byte* fifth_bits = in + (kHasMinimum ? 4 : 2);
    I8 numbers[32];
    nibbles<16>(fifth_bits + (kBits == 5 ? 4 : 0), numbers);
    if constexpr (kBits == 5) {
      std::uint64_t words[4];
      __builtin_memcpy(words, numbers, 32);
      for (int i = 0; i < 4; ++i) {
        const std::uint64_t one_each = fifth_bits[i] * 0x0101010101010101ULL & 0x8040201008040201ULL;
        words[i] |= (one_each + 0x7f7f7f7f7f7f7f7fULL) >> 3 & 0x1010101010101010ULL;
      }
      __builtin_memcpy(numbers, words, 32);
    }
    if constexpr (kHasMinimum) {
      scale<32>(numbers, scale_at(in), scale_at(in + 2), out);
    } else {
      for (I8& number : numbers) number = static_cast<I8>(number - (1 << (kBits - 1)));
      scale<32>(numbers, scale_at(in), out);
    }
  }

  template <int kSkipped>
  static void q8(In in, Out out) {
    scale<32>(reinterpret_cast<const I8*>(in + kSkipped), scale_at(in), out);
  }

  static void q2_k(In in, Out out) {
    I8 numbers[256];
    pairs(in + 16, numbers);
    const float step = scale_at(in + 80);
    const float least = scale_at(in + 82);
    for (int i = 0; i < 16; ++i) {
      scale<16>(numbers + 16 * i, step * static_cast<float>(in[i] & 15),
                -(least * static_cast<float>(in[i] >> 4)), out + 16 * i);
    }
  }

  static void q3_k(In in, Out out) {
    I8 numbers[256];
    pairs(in + 32, numbers);
#pragma GCC unroll 8
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < 32; ++i)
        numbers[32 * run + i] = static_cast<I8>(numbers[32 * run + i] - ((in[i] & 1 << run) != 0 ? 0 : 4));
    }
    const Byte* scales = in + 96;
    const float step = scale_at(in + 108);
    for (int i = 0; i < 16; ++i) {
      const int factor = (scales[i % 8] >> i / 8 * 4 & 15) | (scales[8 + i % 4] >> i / 4 * 2 & 3) << 4;
      scale<16>(numbers + 16 * i, step * static_cast<float>(factor - 32), out + 16 * i);
    }
  }

  // Q4_K and Q5_K.
  template <int kBits>
  static void with_minimums(In in, Out out) {
    I8 numbers[256];
    for (int i = 0; i < 4; ++i) nibbles<32>(in + (kBits == 5 ? 48 : 16) + 32 * i, numbers + 64 * i);
    const Byte* packed = in + 4;
    const float step = scale_at(in);
    const float least = scale_at(in + 2);
#pragma GCC unroll 8
    for (int run = 0; run < 8; ++run) {
      I8* some = numbers + 32 * run;
      if constexpr (kBits == 5) {
        for (int i = 0; i < 32; ++i)
          some[i] = static_cast<I8>(some[i] | ((in[16 + i] & 1 << run) != 0 ? 16 : 0));
      }
      const int factor = run < 4 ? packed[run] & 63 : (packed[run + 4] & 15) | packed[run % 4] >> 6 << 4;
      const int minimum = run < 4 ? packed[run + 4] & 63 : packed[run + 4] >> 4 | packed[run] >> 6 << 4;
      scale<32>(some, step * static_cast<float>(factor), -(least * static_cast<float>(minimum)),
                out + 32 * run);
    }
  }

  static void q6_k(In in, Out out) {
    I8 numbers[256];
    I8 high[256];
    nibbles<64>(in, numbers);
    nibbles<64>(in + 64, numbers + 128);
    pairs(in + 128, high);
    for (int i = 0; i < 256; ++i) numbers[i] = static_cast<I8>((numbers[i] | high[i] << 4) - 32);
    const float step = scale_at(in + 208);
    for (int i = 0; i < 16; ++i)
      scale<16>(numbers + 16 * i, step * static_cast<float>(static_cast<I8>(in[192 + i])), out + 16 * i);
  }

  static void q8_k(In in, Out out) {
    scale<256>(reinterpret_cast<const I8*>(in + 4), *reinterpret_cast<const AnyFloat*>(in), out);
  }

  // The numbers are doubled, to 0, 1, 2, 3, 4, 6, 8 and 12, and the scale is halved.
  static void mxfp4(In in, Out out) {
    I8 numbers[32];
    nibbles<16>(in + 1, numbers);
    for (I8& number : numbers) {
      const int code = number & 7;
      const int size = code + (code > 4 ? code - 4 : 0) + (code == 7 ? 2 : 0);
      number = static_cast<I8>(number > 7 ? -size : size);
    }
    scale<32>(numbers, as_float(in[0] < 2 ? 0x200000U << in[0] : (in[0] - 1U) << 23), out);
  }

  template <auto kBlock, std::size_t kElements, std::size_t kBytes>
  [[gnu::flatten]] static void blocks(const Byte* in, std::size_t count, Byte* floats) {
    for (std::size_t i = 0; i < count / kElements; ++i)
      kBlock(in + i * kBytes, reinterpret_cast<AnyFloat*>(floats) + i * kElements);
  }

  static CastKernels::Widen widen(DType::Id from) {
    // clang-format off
    switch (from) {
      case DType::kF16:   return blocks<f16, kGroup, 2 * kGroup>;
      case DType::kBF16:  return blocks<bf16, kGroup, 2 * kGroup>;
      case DType::kQ4_0:  return blocks<legacy<4, false>, 32, 18>;
      case DType::kQ4_1:  return blocks<legacy<4, true>, 32, 20>;
      case DType::kQ5_0:  return blocks<legacy<5, false>, 32, 22>;
      case DType::kQ5_1:  return blocks<legacy<5, true>, 32, 24>;
      case DType::kQ8_0:  return blocks<q8<2>, 32, 34>;
      case DType::kQ8_1:  return blocks<q8<4>, 32, 36>;
      case DType::kQ2_K:  return blocks<q2_k, 256, 84>;
      case DType::kQ3_K:  return blocks<q3_k, 256, 110>;
      case DType::kQ4_K:  return blocks<with_minimums<4>, 256, 144>;
      case DType::kQ5_K:  return blocks<with_minimums<5>, 256, 176>;
      case DType::kQ6_K:  return blocks<q6_k, 256, 210>;
      case DType::kQ8_K:  return blocks<q8_k, 256, 292>;
      case DType::kMXFP4: return blocks<mxfp4, 32, 17>;
      default:            return nullptr;
    }
    // clang-format on
  }

  // A type with a sign bit at `kSign`, whose largest number has the pattern `kLargest`. What is not finite
  // becomes `kNan`, unless it is infinite and the pattern after the largest is not that.
  template <int kFraction, int kBias, int kSign, U32 kLargest, U32 kNan>
  [[gnu::always_inline]] static U32 rounded(U32 bits, U32& is_past) {
    constexpr int kDropped = 23 - kFraction;
    constexpr U32 kRebias = U32{127 - kBias} << 23;
    const U32 size = bits & 0x7fffffff;
    U32 code = (size - kRebias + ((1U << (kDropped - 1)) - 1) + (size >> kDropped & 1)) >> kDropped;
    if constexpr (kBias != 127) {
      // Adding a float whose last place is worth one subnormal step does the rounding.
      constexpr U32 kMagic = U32{128 - kBias + kDropped} << 23;
      code = choose(size < kRebias + (1U << 23), bits_of(as_float(size) + as_float(kMagic)) - kMagic, code);
    }
    is_past |= U32{code > kLargest} & U32{size < kInfinity};
    code = choose(size >= kInfinity, choose(size == kInfinity, kLargest + 1, kNan), code);
    // The "fnuz" types have their NaN where -0 would be.
    return code | choose(kNan == 1U << kSign && code == 0, 0, bits >> 31 << kSign);
  }

  template <int kFraction, int kBias, int kSign, U32 kLargest, U32 kNan>
  static bool round_all(In floats, std::size_t count, Byte* __restrict out) {
    U32 is_past = 0;
    for (std::size_t first = 0; first < count; first += kGroup) {
      for (std::size_t i = 0; i < kGroup; ++i) {
        const U32 bits = reinterpret_cast<const Any32*>(floats)[first + i];
        const U32 code = rounded<kFraction, kBias, kSign, kLargest, kNan>(bits, is_past);
        if constexpr (kSign == 15) {
          reinterpret_cast<Any16*>(out)[first + i] = code;
        } else {
          out[first + i] = code;
        }
      }
    }
    return is_past == 0;
  }

  static CastKernels::Narrow narrow(DType::Id to) {
    // clang-format off
    switch (to) {
      case DType::kBF16:       return round_all<7, 127, 15, 0x7f7f, 0x7fc0>;
      case DType::kF16:        return round_all<10, 15, 15, 0x7bff, 0x7e00>;
      case DType::kF8E5M2:     return round_all<2, 15, 7, 0x7b, 0x7f>;
      case DType::kF8E4M3FN:   return round_all<3, 7, 7, 0x7e, 0x7f>;
      case DType::kF8E5M2FNUZ: return round_all<2, 16, 7, 0x7f, 0x80>;
      case DType::kF8E4M3FNUZ: return round_all<3, 8, 7, 0x7f, 0x80>;
      default:                 return nullptr;
    }
    // clang-format on
  }
};

}  // namespace keg::codec
