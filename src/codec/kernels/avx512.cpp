#if defined(__x86_64__)

#include <immintrin.h>

#include <cstring>

#include "codec/kernels/kernels.hpp"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512bw,avx512vbmi,avx512vbmi2,bmi,bmi2,popcnt"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512bw,avx512vbmi,avx512vbmi2,bmi,bmi2,popcnt")
#endif

#include "codec/kernels/vector.hpp"

namespace keg::codec {
namespace {

// Indices into two vectors, for each byte of the first and of the second result.
struct Orders {
  alignas(64) Byte unzip[128] = {};
  alignas(64) Byte zip[128] = {};

  constexpr Orders() {
    for (int i = 0; i < 128; ++i) {
      unzip[i] = i % 64 * 2 + i / 64;
      zip[i] = i / 2 + i % 2 * 64;
    }
  }
};
constexpr Orders kOrders;

struct Avx512 {
  using Vector [[gnu::vector_size(64)]] = Byte;
  using Mask = std::uint64_t;

  static __m512i raw(Vector v) { return reinterpret_cast<__m512i>(v); }
  static Vector bytes(__m512i v) { return reinterpret_cast<Vector>(v); }

  static Mask top_bits(Vector v) { return _mm512_movepi8_mask(raw(v)); }
  static Vector spread(Mask mask) { return bytes(_mm512_movm_epi8(mask)); }

  static Vector table(const Byte* entries) {
    const __m128i quarter = _mm_loadu_si128(reinterpret_cast<const __m128i*>(entries));
    return bytes(_mm512_maskz_broadcast_i32x4(0xffff, quarter));
  }
  static Vector lookup(Vector table, Vector v) { return bytes(_mm512_shuffle_epi8(raw(table), raw(v))); }

  // Through a register: the form that compresses straight to memory is microcoded on Zen 4.
  static void compress(Vector v, Mask mask, Byte* out) {
    _mm512_storeu_si512(out, _mm512_mask_compress_epi8(raw(v), mask, raw(v)));
  }

  static Vector expand(const Byte* in, Mask mask, Vector /*spread_mask*/) {
    __m512i source = _mm512_loadu_si512(in);
    // Keeps the load a plain one, which need not wait for the mask.
    asm("" : "+v"(source));
    return bytes(_mm512_maskz_expand_epi8(mask, source));
  }

  static Mask at_most(Vector a, Vector b) { return _mm512_cmple_epu8_mask(raw(a), raw(b)); }
  static std::uint64_t deposit(std::uint64_t bits, std::uint64_t mask) { return _pdep_u64(bits, mask); }

  static void permute(Vector& a, Vector& b, const Byte* order) {
    const __m512i first = _mm512_permutex2var_epi8(raw(a), _mm512_load_si512(order), raw(b));
    b = bytes(_mm512_permutex2var_epi8(raw(a), _mm512_load_si512(order + 64), raw(b)));
    a = bytes(first);
  }
  static void unzip(Vector& a, Vector& b) { permute(a, b, kOrders.unzip); }
  static void zip(Vector& a, Vector& b) { permute(a, b, kOrders.zip); }
};

}  // namespace

constinit const Kernels kAvx512Kernels = VectorKernels<Avx512>::named("avx512");

}  // namespace keg::codec

#if defined(__clang__)
#pragma clang attribute pop
#endif

#endif
