#include "formats/gguf/types.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "core/dtype.hpp"

namespace keg::formats::gguf {
namespace {

constexpr std::pair<std::uint32_t, DType::Id> kUnquantised[] = {
    {0, DType::kF32},  {1, DType::kF16},  {24, DType::kI8},  {25, DType::kI16},
    {26, DType::kI32}, {27, DType::kI64}, {28, DType::kF64}, {30, DType::kBF16},
};

// The id of a quantised dtype is this plus ggml's number.
constexpr std::uint64_t kQuantisedBase = 64;

constexpr int kExtraFractionBits = 52 - 23;
constexpr std::uint32_t kFraction = (1U << 23) - 1;
constexpr std::uint32_t kExponent = 0xffU << 23;

}  // namespace

std::optional<DType> dtype_of(std::uint32_t number) {
  for (const auto& [known, id] : kUnquantised) {
    if (known == number) return id;
  }
  const std::optional<DType> dtype = dtype_from_number(kQuantisedBase + number);
  return dtype && dtype->family() == DType::Family::kQuantised ? dtype : std::nullopt;
}

std::optional<std::uint32_t> number_of(DType dtype) {
  if (dtype.family() == DType::Family::kQuantised) return dtype.id() - kQuantisedBase;
  for (const auto& [number, id] : kUnquantised) {
    if (dtype == id) return number;
  }
  return std::nullopt;
}

double widen(std::uint32_t bits) {
  if (const auto number = std::bit_cast<float>(bits); !std::isnan(number)) return number;
  const std::uint64_t sign_and_exponent = bits >> 31 << 11 | 0x7ff;
  return std::bit_cast<double>(sign_and_exponent << 52 | std::uint64_t{bits & kFraction}
                                                             << kExtraFractionBits);
}

std::uint32_t narrow(double number) {
  const auto bits = std::bit_cast<std::uint64_t>(number);
  const auto fraction = static_cast<std::uint32_t>(bits >> kExtraFractionBits) & kFraction;
  if (!std::isnan(number) || fraction == 0) return std::bit_cast<std::uint32_t>(static_cast<float>(number));
  return static_cast<std::uint32_t>(bits >> 63 << 31) | kExponent | fraction;
}

}  // namespace keg::formats::gguf
