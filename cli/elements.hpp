#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeg/value.hpp"

// The numbers that a tensor's bytes stand for. `data` is always dense, little-endian and aligned.
namespace keg::cli {

/// False for opaque and quantised types.
bool is_numeric(DType dtype);
bool is_complex(DType dtype);
/// Booleans count.
bool is_integer(DType dtype);
/// Whether some of its values have no exact double.
bool is_wide_integer(DType dtype);
unsigned element_bits(DType dtype);

/// Converts `count` elements from number `first`. A complex element gives two numbers. T is double, or long
/// double, which holds every 64-bit integer.
template <class T>
void decode(DType dtype, const std::byte* data, std::size_t first, std::size_t count, T* out);

/// A number of a real type as an exact integer or float.
Value number_value(DType dtype, long double number);

/// The value of each bit pattern of a real type with at most 16 bits.
std::span<const float> pattern_values(DType dtype);

/// Calls `visit(i, pattern)` for `count` elements from number `first`, which have 2, 4, 6, 8 or 16 bits each.
template <class Visit>
void for_each_pattern(unsigned bits, const std::byte* data, std::size_t first, std::size_t count,
                      Visit visit) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(data);
  if (bits == 16) {
    const auto* words = reinterpret_cast<const std::uint16_t*>(data);
    for (std::size_t i = 0; i < count; ++i) visit(i, words[first + i]);
  } else if (bits == 8) {
    for (std::size_t i = 0; i < count; ++i) visit(i, bytes[first + i]);
  } else {
    for (std::size_t i = 0, bit = first * bits; i < count; ++i, bit += bits) {
      const unsigned pair = bytes[bit / 8] | bytes[(bit + bits - 1) / 8] << 8;
      visit(i, pair >> bit % 8 & ((1U << bits) - 1));
    }
  }
}

}  // namespace keg::cli
