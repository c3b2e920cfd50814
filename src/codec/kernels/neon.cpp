#if defined(__aarch64__)

#include <arm_neon.h>

#include "codec/kernels/vector.hpp"

namespace keg::codec {
namespace {

constexpr SetBits<0> kSetBits;

struct Neon {
  using Vector = uint8x16_t;
  using Mask = std::uint16_t;

  static Vector bits() { return vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201)); }

  static Mask top_bits(Vector v) {
    Vector sum = vcltzq_s8(vreinterpretq_s8_u8(v)) & bits();
    sum = vpaddq_u8(sum, sum);
    sum = vpaddq_u8(sum, sum);
    return vgetq_lane_u16(vreinterpretq_u16_u8(vpaddq_u8(sum, sum)), 0);
  }

  static Vector spread(Mask mask) {
    const Vector halves = vcombine_u8(vdup_n_u8(0), vdup_n_u8(1));
    return vtstq_u8(vqtbl1q_u8(vreinterpretq_u8_u16(vdupq_n_u16(mask)), halves), bits());
  }

  static Vector table(const Byte* entries) { return vld1q_u8(entries); }
  static Vector lookup(Vector table, Vector v) { return vqtbl1q_u8(table, v); }

  static void compress(Vector v, Mask mask, Byte* out) {
    const unsigned low = mask & 0xff;
    vst1_u8(out, vtbl1_u8(vget_low_u8(v), vld1_u8(kSetBits.rows[low])));
    vst1_u8(out + __builtin_popcount(low), vtbl1_u8(vget_high_u8(v), vld1_u8(kSetBits.rows[mask >> 8])));
  }

  // A running sum of the chosen bytes, each -1, gives their places.
  static Vector expand(const Byte* in, Mask /*mask*/, Vector spread_mask) {
    const Vector zero = vdupq_n_u8(0);
    Vector sum = spread_mask;
    sum += vextq_u8(zero, sum, 15);
    sum += vextq_u8(zero, sum, 14);
    sum += vextq_u8(zero, sum, 12);
    sum += vextq_u8(zero, sum, 8);
    return lookup(vld1q_u8(in), ~(sum & spread_mask));
  }

  static Mask at_most(Vector a, Vector b) { return top_bits(vcleq_u8(a, b)); }
  static std::uint64_t deposit(std::uint64_t bits, std::uint64_t mask) {
    return deposit_in_turn<Neon>(bits, mask);
  }

  static void unzip(Vector& a, Vector& b) {
    const Vector even = vuzp1q_u8(a, b);
    b = vuzp2q_u8(a, b);
    a = even;
  }

  static void zip(Vector& a, Vector& b) {
    const Vector first = vzip1q_u8(a, b);
    b = vzip2q_u8(a, b);
    a = first;
  }
};

}  // namespace

constinit const Kernels kNeonKernels = VectorKernels<Neon>::named("neon");

}  // namespace keg::codec

#endif
