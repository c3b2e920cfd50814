#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <cstring>
#include <memory>

#include "core/tensor.hpp"
#include "core/text.hpp"
#include "tensorkeg/floats.hpp"
#include "tensorkeg/serial/taking.hpp"

// Stored numbers, elements and durations, as the types that a struct has for them.
namespace keg::serial {
namespace {

constexpr struct {
  std::string_view name;
  Unit unit;
} kUnits[] = {{"ns", {1, 1'000'000'000}}, {"us", {1, 1'000'000}}, {"ms", {1, 1000}}, {"s", {1, 1}},
              {"min", {60, 1}},           {"h", {3600, 1}},       {"d", {86400, 1}}};

Unit parse_unit(std::string_view text) {
  for (const auto& [name, unit] : kUnits) {
    if (name == text) return unit;
  }
  Unit unit{};
  const char* const begin = std::to_address(text.begin());
  const char* const end = begin + text.size();
  const char* slash = std::from_chars(begin, end, unit.numerator).ptr;
  if (slash != end) std::from_chars(slash + 1, end, unit.denominator);
  if (unit.numerator <= 0 || unit.denominator <= 0 || to_string(unit) != text)
    Taking::mismatch(fmt::format("{} is not a unit of time", quote(text)));
  return unit;
}

template <class T>
T element(const std::byte* at) {
  T number;
  std::memcpy(&number, at, sizeof number);
  return number;
}

template <class T>
Value complex_element(const std::byte* at) {
  return Value::tuple({element<T>(at), element<T>(at + sizeof(T))});
}

Value plain_element(DType dtype, const std::byte* at) {
  // clang-format off
  switch (dtype.id()) {
    case DType::kBool: return *at != std::byte{0};
    case DType::kU8: return element<std::uint8_t>(at);
    case DType::kI8: return element<std::int8_t>(at);
    case DType::kU16: return element<std::uint16_t>(at);
    case DType::kI16: return element<std::int16_t>(at);
    case DType::kU32: return element<std::uint32_t>(at);
    case DType::kI32: return element<std::int32_t>(at);
    case DType::kU64: return element<std::uint64_t>(at);
    case DType::kI64: return element<std::int64_t>(at);
    case DType::kF16: return double{element<F16>(at)};
    case DType::kBF16: return double{element<BF16>(at)};
    case DType::kF8E3M4: return double{element<F8E3M4>(at)};
    case DType::kF8E4M3: return double{element<F8E4M3>(at)};
    case DType::kF8E4M3B11FNUZ: return double{element<F8E4M3B11FNUZ>(at)};
    case DType::kF8E4M3FN: return double{element<F8E4M3FN>(at)};
    case DType::kF8E4M3FNUZ: return double{element<F8E4M3FNUZ>(at)};
    case DType::kF8E5M2: return double{element<F8E5M2>(at)};
    case DType::kF8E5M2FNUZ: return double{element<F8E5M2FNUZ>(at)};
    case DType::kF8E8M0FNU: return double{element<F8E8M0FNU>(at)};
    case DType::kF32: return element<float>(at);
    case DType::kF64: return element<double>(at);
    case DType::kC64: return complex_element<float>(at);
    case DType::kC128: return complex_element<double>(at);
    case DType::kOpaque: return Bytes(at, at + dtype.block_bytes());
    default: Taking::mismatch(fmt::format("{} elements cannot be converted to the field's type", dtype.name()));
  }
  // clang-format on
}

// Wide enough for any count of a duration.
__int128_t wide_integer(const Value& value) {
  __int128_t number = 0;
  Taking::take_integer(value, &number, sizeof number, true);
  return number;
}

}  // namespace

std::string to_string(Unit unit) {
  for (const auto& [name, known] : kUnits) {
    if (known.numerator == unit.numerator && known.denominator == unit.denominator) return std::string(name);
  }
  return fmt::format("{}/{} s", unit.numerator, unit.denominator);
}

void Taking::take_integer(const Value& value, void* to, std::size_t size, bool is_signed) {
  if (size <= 8 && !value.is_big_int()) {
    const std::int64_t number = value.as_int();
    const __int128_t span = __int128_t{1} << (8 * size - (is_signed ? 1 : 0));
    if (number >= span || number < (is_signed ? -span : 0))
      mismatch(fmt::format("the integer {} is out of range", number));
    std::memcpy(to, &number, size);
    return;
  }
  Bytes bytes = value.as_big_int();
  const bool negative = bytes.back() >= std::byte{0x80};
  if (!is_signed && bytes.back() == std::byte{0}) bytes.pop_back();
  if (bytes.size() > size || (negative && !is_signed)) mismatch("the integer is out of range");
  bytes.resize(size, negative ? std::byte{0xff} : std::byte{0});
  std::memcpy(to, bytes.data(), size);
}

double Taking::take_float(const Value& value, double greatest) {
  const double number =
      value.kind() == Value::Kind::kInt ? static_cast<double>(value.as_int()) : value.as_float();
  if (std::isfinite(number) && std::abs(number) > greatest)
    mismatch(fmt::format("the number {} is out of range", number));
  return number;
}

void Taking::expect_kept(double number, double rounded) {
  if (std::fpclassify(number) == std::fpclassify(rounded) || std::isfinite(rounded)) return;
  mismatch(fmt::format("the number {} is out of range", number));
}

Value Taking::take_duration(const Value& value, Unit unit, bool is_whole) {
  const List& parts = value.as_list();
  expect_size(2, parts.size());
  const Unit stored = parse_unit(parts[1].as_string());
  const __int128_t up = __int128_t{stored.numerator} * unit.denominator;
  const __int128_t down = __int128_t{stored.denominator} * unit.numerator;
  if (up == down) return parts[0];
  if (!is_whole) {
    const double count = take_float(parts[0], HUGE_VAL);
    const auto scaled =
        static_cast<double>(count * (static_cast<long double>(up) / static_cast<long double>(down)));
    if (std::isfinite(count) && !std::isfinite(scaled)) mismatch("the duration is out of range");
    return scaled;
  }
  __int128_t count = 0;
  if (__builtin_mul_overflow(wide_integer(parts[0]), up, &count)) mismatch("the duration is out of range");
  if (count % down != 0) {
    mismatch(fmt::format("{} {} is not a whole number of {}", wide_integer(parts[0]), to_string(stored),
                         to_string(unit)));
  }
  return Value::big_int(encode(count / down));
}

Value Taking::row(const Tensor& rows, std::size_t index) {
  const Shape& shape = rows.shape();
  if (shape.size() == 1) return plain_element(rows.dtype(), rows.data() + index * rows.dtype().block_bytes());
  const auto at = static_cast<std::int64_t>(index);
  return rows.slice({{at, at + 1}}).reshape(Shape(shape.begin() + 1, shape.end()));
}

Value Taking::scalar_of(const Tensor& tensor) {
  if (!tensor.shape().empty())
    mismatch(fmt::format("expected one value, found a {} tensor", describe(tensor)));
  return row(rows_of(tensor.reshape({1})), 0);
}

}  // namespace keg::serial
