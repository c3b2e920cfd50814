#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeg/elements.hpp"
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

}  // namespace keg::cli
