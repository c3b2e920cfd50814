#include "cli/elements.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <numeric>
#include <vector>

#include "tensorkeg/cast.hpp"

namespace keg::cli {
namespace {

using Family = DType::Family;

std::vector<float> values_of_patterns(DType dtype) {
  const unsigned bits = element_bits(dtype);
  const int patterns = 1 << bits;
  std::vector<float> values(patterns);
  if (dtype.family() != Family::kFloat) {
    for (int i = 0; i < patterns; ++i) {
      const bool negative = dtype.family() == Family::kSigned && i >= patterns / 2;
      values[i] = static_cast<float>(dtype == DType::kBool ? std::min(i, 1) : negative ? i - patterns : i);
    }
    return values;
  }
  const Tensor all = Tensor::empty(dtype, {patterns});
  if (bits == 16) {
    std::iota(reinterpret_cast<std::uint16_t*>(all.data()),
              reinterpret_cast<std::uint16_t*>(all.data()) + patterns, 0);
  } else {
    std::vector<std::uint8_t> bytes(patterns);
    std::iota(bytes.begin(), bytes.end(), 0);
    bits == 8 ? static_cast<void>(std::memcpy(all.data(), bytes.data(), patterns))
              : pack_patterns(bits, std::as_bytes(std::span(bytes)), all.data());
  }
  std::ranges::copy(cast(all, DType::kF32).values<const float>(), values.begin());
  return values;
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
  std::call_once(table.made, [&] { table.values = values_of_patterns(dtype); });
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
