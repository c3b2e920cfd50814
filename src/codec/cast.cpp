#include "codec/cast.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensorkeg/elements.hpp"

// Every cast goes by way of f32, a tile at a time, which stays in the L1 cache.
namespace keg::codec {
namespace {

constexpr std::size_t kTile = 8 * CastKernels::kGroup;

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

template <class T>
T element_at(const void* elements, std::size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(elements) + index * sizeof(T), sizeof(T));
  return value;
}

// Of the two floats around a double, the one whose last bit is set. Rounding that again, to fewer bits, gives
// what rounding the double would.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  return std::bit_cast<float>(
      (std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(value))) | 1);
}

}  // namespace

bool Cast::takes(DType from) {
  return from.family() == DType::Family::kFloat || kScalarKernels.casts.widen(from.id()) != nullptr;
}

bool Cast::gives(DType to) {
  return to == DType::kF32 || to == DType::kF64 || kScalarKernels.casts.narrow(to.id()) != nullptr;
}

Cast::Cast(DType from, DType to, const Kernels& kernels)
    : from_(from), to_(to), widen_(kernels.casts.widen(from.id())), narrow_(kernels.casts.narrow(to.id())) {
  const SmallFloat* type = std::ranges::find(kSmallFloats, from.id(), &SmallFloat::id);
  for (int i = 0; type != std::end(kSmallFloats) && i < 256; ++i) values_[i] = float_value(*type, i);
}

const Byte* Cast::widened(const std::byte* in, std::size_t count, Byte* floats) const {
  const auto put = [&](std::size_t i, float value) { std::memcpy(floats + 4 * i, &value, 4); };
  if (from_ == DType::kF32) return reinterpret_cast<const Byte*>(in);
  if (widen_ != nullptr) {
    widen_(reinterpret_cast<const Byte*>(in), count, floats);
  } else if (from_ != DType::kF64) {
    for_each_pattern(from_.block_bytes() * 8 / from_.block_elements(), in, 0, count,
                     [&](std::size_t i, unsigned pattern) { put(i, values_[pattern]); });
  } else if (to_ != DType::kF32) {
    for (std::size_t i = 0; i < count; ++i) put(i, rounded_to_odd(element_at<double>(in, i)));
  } else {
    for (std::size_t i = 0; i < count; ++i) put(i, static_cast<float>(element_at<double>(in, i)));
  }
  return floats;
}

bool Cast::fits(float value) const {
  const float group[CastKernels::kGroup] = {value};
  Byte unused[sizeof group];
  return std::isfinite(value) &&
         (narrow_ == nullptr || narrow_(reinterpret_cast<const Byte*>(group), std::size(group), unused));
}

std::optional<Cast::Misfit> Cast::run_tile(const std::byte* in, std::size_t count, std::byte* out) const {
  alignas(64) Byte tile[4 * kTile];
  auto* const bytes = reinterpret_cast<Byte*>(out);
  const Byte* floats = widened(in, count, to_ == DType::kF32 ? bytes : tile);
  if (to_ == DType::kF64) {
    for (std::size_t i = 0; i < count; ++i) {
      const double value = element_at<float>(floats, i);
      std::memcpy(out + 8 * i, &value, 8);
    }
    return {};
  }
  const bool all_fit = narrow_ == nullptr || narrow_(floats, count, bytes);
  if (all_fit && from_ != DType::kF64) return {};
  for (std::size_t i = 0; i < count; ++i) {
    const auto single = element_at<float>(floats, i);
    const double value = from_ == DType::kF64 ? element_at<double>(in, i) : single;
    if (std::isfinite(value) && !(all_fit ? std::isfinite(single) : fits(single))) return Misfit{i, value};
  }
  return {};
}

std::optional<Cast::Misfit> Cast::run(const std::byte* in, std::size_t count, std::byte* out) const {
  constexpr std::size_t kGroup = CastKernels::kGroup;
  const std::size_t block = from_.block_elements();
  const std::size_t block_bytes = from_.block_bytes();
  const std::size_t width = to_.block_bytes();
  for (std::size_t done = 0; done < count;) {
    const std::size_t left = count - done;
    const std::size_t now = left < kGroup ? left : std::min(kTile, left / kGroup * kGroup);
    const std::byte* from = in + done / block * block_bytes;
    std::optional<Misfit> misfit;
    if (now >= kGroup) {
      misfit = run_tile(from, now, out + done * width);
    } else {
      std::byte padded[8 * kGroup] = {};
      std::byte result[8 * kGroup];
      std::memcpy(padded, from, (now * block_bytes + block - 1) / block);
      misfit = run_tile(padded, kGroup, result);
      std::memcpy(out + done * width, result, now * width);
    }
    if (misfit) return Misfit{done + misfit->index, misfit->value};
    done += now;
  }
  return {};
}

}  // namespace keg::codec
