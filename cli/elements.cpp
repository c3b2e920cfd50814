#include "cli/elements.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <mutex>
#include <vector>

namespace keg::cli {
namespace {

using Family = DType::Family;

// Which patterns are not finite numbers.
enum class Specials {
  kIeee,            // The top exponent: infinity, or NaN if there is a fraction.
  kNanIsAllOnes,    // "fn"
  kNanIsMinusZero,  // "fnuz"
  kNone,
};

struct SmallFloat {
  DType::Id id;
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;
};

constexpr SmallFloat kSmallFloats[] = {
    {DType::kF16, 5, 10, 15, Specials::kIeee},
    {DType::kBF16, 8, 7, 127, Specials::kIeee},
    {DType::kF8E3M4, 3, 4, 3, Specials::kIeee},
    {DType::kF8E4M3, 4, 3, 7, Specials::kIeee},
    {DType::kF8E4M3B11FNUZ, 4, 3, 11, Specials::kNanIsMinusZero},
    {DType::kF8E4M3FN, 4, 3, 7, Specials::kNanIsAllOnes},
    {DType::kF8E4M3FNUZ, 4, 3, 8, Specials::kNanIsMinusZero},
    {DType::kF8E5M2, 5, 2, 15, Specials::kIeee},
    {DType::kF8E5M2FNUZ, 5, 2, 16, Specials::kNanIsMinusZero},
    {DType::kF8E8M0FNU, 8, 0, 127, Specials::kNanIsAllOnes},
    {DType::kF6E2M3FN, 2, 3, 1, Specials::kNone},
    {DType::kF6E3M2FN, 3, 2, 3, Specials::kNone},
    {DType::kF4E2M1FN, 2, 1, 1, Specials::kNone},
};

float float_value(const SmallFloat& type, int pattern) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const int sign_bit = 1 << (type.exponent_bits + type.fraction_bits);
  const int magnitude = pattern & (sign_bit - 1);
  const int one = 1 << type.fraction_bits;
  const int exponent = magnitude / one;
  const int fraction = magnitude % one;
  const float sign = pattern >= sign_bit ? -1 : 1;
  if (type.specials == Specials::kNanIsMinusZero && pattern == sign_bit) return kNan;
  if (type.specials == Specials::kNanIsAllOnes && magnitude == sign_bit - 1) return kNan;
  if (type.specials == Specials::kIeee && exponent == (1 << type.exponent_bits) - 1) {
    return fraction == 0 ? sign * std::numeric_limits<float>::infinity() : kNan;
  }
  const bool subnormal = exponent == 0 && type.fraction_bits != 0;  // e8m0 has no zero.
  return sign * std::ldexp(static_cast<float>(subnormal ? 2 * fraction : one + fraction),
                           exponent - type.bias - type.fraction_bits);
}

float pattern_value(DType dtype, int pattern) {
  const int patterns = 1 << element_bits(dtype);
  for (const SmallFloat& type : kSmallFloats) {
    if (type.id == dtype.id()) return float_value(type, pattern);
  }
  if (dtype == DType::kBool) return pattern != 0 ? 1 : 0;
  const bool negative = dtype.family() == Family::kSigned && pattern >= patterns / 2;
  return static_cast<float>(negative ? pattern - patterns : pattern);
}

template <class Stored, class T>
void widen(const std::byte* data, std::size_t first, std::size_t count, T* out) {
  std::copy_n(reinterpret_cast<const Stored*>(data) + first, count, out);
}

}  // namespace

bool is_numeric(DType dtype) {
  return dtype.family() != Family::kOpaque && dtype.family() != Family::kQuantised;
}
bool is_complex(DType dtype) { return dtype.family() == Family::kComplex; }
bool is_integer(DType dtype) {
  return is_numeric(dtype) && dtype.family() != Family::kFloat && !is_complex(dtype);
}
bool is_wide_integer(DType dtype) { return dtype == DType::kI64 || dtype == DType::kU64; }
unsigned element_bits(DType dtype) { return dtype.block_bytes() * 8 / dtype.block_elements(); }

std::span<const float> pattern_values(DType dtype) {
  struct Table {
    std::once_flag made;
    std::vector<float> values;
  };
  static std::array<Table, 256> tables;
  Table& table = tables[dtype.id()];
  std::call_once(table.made, [&] {
    for (int pattern = 0; pattern < 1 << element_bits(dtype); ++pattern) {
      table.values.push_back(pattern_value(dtype, pattern));
    }
  });
  return table.values;
}

template <class T>
void decode(DType dtype, const std::byte* data, std::size_t first, std::size_t count, T* out) {
  switch (dtype.id()) {
    case DType::kU32:
      return widen<std::uint32_t>(data, first, count, out);
    case DType::kI32:
      return widen<std::int32_t>(data, first, count, out);
    case DType::kU64:
      return widen<std::uint64_t>(data, first, count, out);
    case DType::kI64:
      return widen<std::int64_t>(data, first, count, out);
    case DType::kF32:
      return widen<float>(data, first, count, out);
    case DType::kF64:
      return widen<double>(data, first, count, out);
    case DType::kC32:
      return decode(DType::kF16, data, 2 * first, 2 * count, out);
    case DType::kC64:
      return widen<float>(data, 2 * first, 2 * count, out);
    case DType::kC128:
      return widen<double>(data, 2 * first, 2 * count, out);
    default:
      const float* values = pattern_values(dtype).data();
      for_each_pattern(element_bits(dtype), data, first, count,
                       [&](std::size_t i, unsigned pattern) { out[i] = values[pattern]; });
  }
}

template void decode(DType, const std::byte*, std::size_t, std::size_t, double*);
template void decode(DType, const std::byte*, std::size_t, std::size_t, long double*);

Value number_value(DType dtype, long double number) {
  if (!is_integer(dtype)) return static_cast<double>(number);
  return number < 0 ? Value(static_cast<std::int64_t>(number)) : Value(static_cast<std::uint64_t>(number));
}

}  // namespace keg::cli
