#if defined(__x86_64__)

#include <immintrin.h>

#include <cstring>

#include "codec/kernels/kernels.hpp"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2,popcnt"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2,popcnt")
#endif

#include "codec/kernels/vector.hpp"

namespace keg::codec {
namespace {

constexpr SetBits<0> kLowBits;
constexpr SetBits<8> kHighBits;

struct Avx2 {
  using Vector [[gnu::vector_size(32)]] = Byte;
  using Mask = std::uint32_t;

  static __m256i raw(Vector v) { return reinterpret_cast<__m256i>(v); }
  static Vector bytes(__m256i v) { return reinterpret_cast<Vector>(v); }
  static __m128i load16(const Byte* from) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)); }

  static Mask top_bits(Vector v) { return _mm256_movemask_epi8(raw(v)); }

  static Vector spread(Mask mask) {
    constexpr long long kEach = 0x0101010101010101;
    const __m256i bits = _mm256_set1_epi64x(static_cast<long long>(0x8040201008040201));
    const __m256i copies = _mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(mask)),
                                               _mm256_setr_epi64x(0, kEach, 2 * kEach, 3 * kEach));
    return bytes(_mm256_cmpeq_epi8(copies & bits, bits));
  }

  static Vector table(const Byte* entries) { return bytes(_mm256_broadcastsi128_si256(load16(entries))); }
  static Vector lookup(Vector table, Vector v) { return bytes(_mm256_shuffle_epi8(raw(table), raw(v))); }

  static void compress16(__m128i v, Mask mask, Byte* out) {
    const Mask low = mask & 0xff;
    const __m128i order =
        _mm_unpacklo_epi64(_mm_loadu_si64(kLowBits.rows[low]), _mm_loadu_si64(kHighBits.rows[mask >> 8]));
    const __m128i packed = _mm_shuffle_epi8(v, order);
    _mm_storeu_si64(out, packed);
    _mm_storeh_pi(reinterpret_cast<__m64*>(out + __builtin_popcount(low)), _mm_castsi128_ps(packed));
  }

  static void compress(Vector v, Mask mask, Byte* out) {
    compress16(_mm256_castsi256_si128(raw(v)), mask & 0xffff, out);
    compress16(_mm256_extracti128_si256(raw(v), 1), mask >> 16, out + __builtin_popcount(mask & 0xffff));
  }

  // A running sum of the chosen bytes, each -1, gives their places in either half.
  static Vector expand(const Byte* in, Mask mask, Vector spread_mask) {
    __m256i sum = raw(spread_mask);
    sum = _mm256_add_epi8(sum, _mm256_slli_epi64(sum, 8));
    sum = _mm256_add_epi8(sum, _mm256_slli_epi64(sum, 16));
    sum = _mm256_add_epi8(sum, _mm256_slli_epi64(sum, 32));
    constexpr long long kLast = 0x0707070707070707;
    sum = _mm256_add_epi8(sum, _mm256_shuffle_epi8(sum, _mm256_setr_epi64x(-1, kLast, -1, kLast)));
    const __m256i source = _mm256_set_m128i(load16(in + __builtin_popcount(mask & 0xffff)), load16(in));
    return lookup(bytes(source), ~(bytes(sum) & spread_mask));
  }

  static Mask at_most(Vector a, Vector b) { return top_bits(reinterpret_cast<Vector>(a <= b)); }
  static std::uint64_t deposit(std::uint64_t bits, std::uint64_t mask) { return _pdep_u64(bits, mask); }

  static void unzip(Vector& a, Vector& b) {
    const __m256i order =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    const __m256i x = _mm256_shuffle_epi8(raw(a), order);
    const __m256i y = _mm256_shuffle_epi8(raw(b), order);
    a = bytes(_mm256_permute4x64_epi64(_mm256_unpacklo_epi64(x, y), 0xd8));
    b = bytes(_mm256_permute4x64_epi64(_mm256_unpackhi_epi64(x, y), 0xd8));
  }

  static void zip(Vector& a, Vector& b) {
    const __m256i low = _mm256_unpacklo_epi8(raw(a), raw(b));
    const __m256i high = _mm256_unpackhi_epi8(raw(a), raw(b));
    a = bytes(_mm256_permute2x128_si256(low, high, 0x20));
    b = bytes(_mm256_permute2x128_si256(low, high, 0x31));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = VectorKernels<Avx2>::named("avx2");

}  // namespace keg::codec

#if defined(__clang__)
#pragma clang attribute pop
#endif

#endif
