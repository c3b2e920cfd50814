#include <cstring>

#include "codec/kernels/casts.hpp"
#include "codec/kernels/changes.hpp"
#include "codec/kernels/kernels.hpp"

namespace keg::codec {
namespace {

int get_bit(const Byte* array, std::size_t i) { return array[i / 8] >> (i % 8) & 1; }

void or_bit(Byte* array, std::size_t i, int bit) { array[i / 8] |= bit << (i % 8); }

void split(const Byte* values, const Byte* base, std::size_t count, Layout layout, Byte* const* planes) {
  const int width = layout.width;
  for (int p = 0; p < width; ++p) {
    Byte* plane = planes[p];
    for (std::size_t i = 0; i < count; ++i) {
      plane[i] = values[i * width + p] ^ (base != nullptr ? base[i * width + p] : 0);
    }
  }
  if (!layout.exponent) return;
  for (std::size_t i = 0; i < count; ++i) {
    const Byte high = planes[width - 1][i];
    const Byte low = planes[width - 2][i];
    planes[width - 1][i] = high << 1 | low >> 7;
    planes[width - 2][i] = (high & 0x80) | (low & 0x7f);
  }
}

void merge(const Byte* const* planes, const Byte* base, std::size_t count, Layout layout, Byte* values) {
  const int width = layout.width;
  for (int p = 0; p < width; ++p) {
    for (std::size_t i = 0; i < count; ++i) {
      Byte byte = planes[p][i];
      if (layout.exponent && p == width - 1) byte = (planes[p - 1][i] & 0x80) | byte >> 1;
      if (layout.exponent && p == width - 2) byte = planes[p + 1][i] << 7 | (byte & 0x7f);
      values[i * width + p] = byte ^ (base != nullptr ? base[i * width + p] : 0);
    }
  }
}

void take_bits(const Byte* plane, std::size_t count, Byte mask, Byte* arrays, Byte* rest) {
  for (int bit = 0; bit < 8; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    std::memset(arrays, 0, bit_array_bytes(count));
    for (std::size_t i = 0; i < count; ++i) or_bit(arrays, i, plane[i] >> bit & 1);
    arrays += bit_array_bytes(count);
  }
  for (std::size_t i = 0; i < count; ++i) rest[i] = plane[i] & ~mask;
}

void add_bits(const Byte* arrays, std::size_t count, Byte mask, Byte* plane) {
  for (int bit = 0; bit < 8; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    for (std::size_t i = 0; i < count; ++i) plane[i] |= get_bit(arrays, i) << bit;
    arrays += bit_array_bytes(count);
  }
}

std::size_t encode_tier(const Byte* plane, std::size_t count, const Tier& tier, Byte* arrays, Byte* escaped,
                        Ahead /*ahead*/) {
  const int bits = tier.bits;
  Byte codes[256] = {};
  for (int code = 1; code < 1 << bits; ++code) codes[tier.symbols[code]] = code;
  const std::size_t stride = bit_array_bytes(count);
  std::memset(arrays, 0, bits * stride);
  std::size_t escapes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Byte byte = plane[i];
    const int code = codes[byte];
    for (int bit = 0; bit < bits; ++bit) or_bit(arrays + bit * stride, i, code >> bit & 1);
    escaped[escapes] = byte;
    escapes += code == 0 ? 1 : 0;
  }
  return escapes;
}

std::size_t decode_tier(const Byte* arrays, std::size_t count, const Tier& tier, const Byte* escaped,
                        Byte* plane, Ahead /*ahead*/) {
  const std::size_t stride = bit_array_bytes(count);
  std::size_t escapes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    int code = 0;
    for (int bit = 0; bit < tier.bits; ++bit) code |= get_bit(arrays + bit * stride, i) << bit;
    const int escape = code == 0 ? 1 : 0;
    plane[i] = tier.symbols[code] | escaped[escapes] * escape;
    escapes += escape;
  }
  return escapes;
}

std::size_t find_zeros(const Byte* values, const Byte* base, std::size_t count, int width, Byte top_mask,
                       Byte* zeros) {
  std::memset(zeros, 0, bit_array_bytes(count));
  std::size_t found = 0;
  for (std::size_t i = 0; i < count; ++i) {
    int any = 0;
    for (int p = 0; p < width; ++p) {
      const Byte byte = values[i * width + p] ^ (base != nullptr ? base[i * width + p] : 0);
      any |= p == width - 1 ? byte & top_mask : byte;
    }
    or_bit(zeros, i, any == 0 ? 1 : 0);
    found += any == 0 ? 1 : 0;
  }
  return found;
}

void drop(const Byte* dropped, std::size_t count, Byte* plane) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    plane[kept] = plane[i];
    kept += 1 - get_bit(dropped, i);
  }
}

struct ScalarWords {
  template <int kWidth>
  static void sizes(const Byte* values, Byte* out) {
    for (int i = 0; i < 64; ++i, values += kWidth)
      out[i] = values[kWidth - 1] << 1 | (kWidth > 1 ? values[(kWidth + kWidth - 2) % kWidth] >> 7 : 0);
  }
  static std::uint64_t within(const Byte* sizes, Byte low, Byte span) {
    std::uint64_t bits = 0;
    for (int i = 0; i < 64; ++i) bits |= std::uint64_t{static_cast<Byte>(sizes[i] - low) <= span} << i;
    return bits;
  }
  static std::uint64_t deposit(std::uint64_t bits, std::uint64_t mask) {
    return deposit_in_turn<ScalarWords>(bits, mask);
  }
};

}  // namespace

const Kernels kScalarKernels = {"scalar",
                                split,
                                merge,
                                take_bits,
                                add_bits,
                                encode_tier,
                                decode_tier,
                                find_zeros,
                                drop,
                                ChangeLoops<ScalarWords>::all(),
                                CastLoops<ScalarWords>::all()};

}  // namespace keg::codec
