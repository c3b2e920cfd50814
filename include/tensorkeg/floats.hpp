#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "tensorkeg/dtype.hpp"

// The elements of f16, bf16 and f8 tensors, as in `tensor.values<keg::BF16>()`.
namespace keg {

/// A float of 8 or 16 bits. It converts to `float` exactly and implicitly, so arithmetic and comparisons are
/// those of floats. Like a float, it is zeroed by `{}` and otherwise not initialised.
template <DType::Id kId>
class SmallFloat {
  static_assert(kId == DType::kF16 || kId == DType::kBF16 ||
                    (kId >= DType::kF8E3M4 && kId <= DType::kF8E8M0FNU),
                "keg: a SmallFloat is f16, bf16 or one of the f8 types");

 public:
  static constexpr DType::Id kDType = kId;
  using Bits = std::conditional_t<kId == DType::kF16 || kId == DType::kBF16, std::uint16_t, std::uint8_t>;

  SmallFloat() = default;
  /// Rounds once, to the nearest, and a tie to even. Too large a number becomes infinity, or NaN in a type
  /// that has none. F8E8M0FNU holds only powers of two: a tie goes up, and what is not positive becomes NaN.
  constexpr explicit SmallFloat(double number) noexcept : bits_(static_cast<Bits>(rounded(number))) {}
  [[nodiscard]] static constexpr SmallFloat from_bits(Bits bits) noexcept { return {bits, 0}; }

  [[nodiscard]] constexpr Bits bits() const noexcept { return bits_; }

  constexpr operator float() const noexcept {
    const std::uint32_t bits = bits_;
    if constexpr (kId == DType::kBF16) return std::bit_cast<float>(bits << 16);
    const std::uint32_t magnitude = bits & ~kSign;
    const std::uint32_t sign = magnitude == bits ? 0 : 0x8000'0000;
    if (magnitude > kLargest || bits == kNan) {
      return std::bit_cast<float>(sign |
                                  (kHasInfinity && magnitude == kOverflow ? 0x7f80'0000 : 0x7fc0'0000));
    }
    if (magnitude >> kFractionBits != 0) {
      return std::bit_cast<float>(sign | ((magnitude << (23 - kFractionBits)) + ((127 - kBias) << 23)));
    }
    if constexpr (kIsScale || kId == DType::kBF16) {
      return 0x1p-127F;
    } else {
      constexpr auto kStep = std::bit_cast<float>((128 - kBias - kFractionBits) << 23);
      return static_cast<float>(magnitude) * (sign != 0 ? -kStep : kStep);
    }
  }

 private:
  static constexpr bool kIsScale = kId == DType::kF8E8M0FNU;
  static constexpr bool kNanIsMinusZero =
      kId == DType::kF8E4M3B11FNUZ || kId == DType::kF8E4M3FNUZ || kId == DType::kF8E5M2FNUZ;
  static constexpr bool kHasInfinity = !kIsScale && !kNanIsMinusZero && kId != DType::kF8E4M3FN;
  static constexpr int kWidth = 8 * sizeof(Bits) - (kIsScale ? 0 : 1);  // without the sign
  static constexpr int kExponentBits =
      kIsScale || kId == DType::kBF16                                            ? 8
      : kId == DType::kF16 || kId == DType::kF8E5M2 || kId == DType::kF8E5M2FNUZ ? 5
      : kId == DType::kF8E3M4                                                    ? 3
                                                                                 : 4;
  static constexpr int kFractionBits = kWidth - kExponentBits;
  static constexpr int kBias =
      kId == DType::kF8E4M3B11FNUZ ? 11 : (1 << (kExponentBits - 1)) - (kNanIsMinusZero ? 0 : 1);

  // Patterns. Each type's finite ones end just below that which too large a number becomes.
  static constexpr std::uint32_t kSign = kIsScale ? 0 : 1U << kWidth;
  static constexpr std::uint32_t kOverflow = (1U << kWidth) - (kHasInfinity      ? 1U << kFractionBits
                                                               : kNanIsMinusZero ? 0
                                                                                 : 1);
  static constexpr std::uint32_t kLargest = kOverflow - 1;
  static constexpr std::uint32_t kNan = kOverflow + (kHasInfinity ? (1U << kFractionBits) / 2 : 0);

  constexpr SmallFloat(Bits bits, int /*as they are*/) noexcept : bits_(bits) {}

  static constexpr std::uint32_t rounded(double number) noexcept {
    constexpr std::uint64_t kOne = std::uint64_t{1} << 52;
    const auto wide = std::bit_cast<std::uint64_t>(number);
    const std::uint64_t absolute = wide << 1 >> 1;
    const std::uint32_t sign = absolute == wide ? 0 : kSign;
    if (absolute > 0x7ff * kOne || (kIsScale && (absolute != wide || absolute == 0))) return sign | kNan;

    const int exponent = static_cast<int>(absolute >> 52) - 1023 + kBias;
    if (kIsScale && exponent < 0) return 0;
    const int lacking = kIsScale || exponent > 0 ? 0 : 1 - exponent;  // the bits that a subnormal gives up
    const int shift = lacking > kFractionBits + 2 ? 54 : 52 - kFractionBits + lacking;
    const std::uint64_t whole = kOne + absolute % kOne;
    const std::uint64_t kept =
        (whole + (std::uint64_t{1} << (shift - 1)) - 1 + (whole >> shift & 1)) >> shift;
    // The leading one of `kept`, and any carry out of it, add to the exponent.
    const std::int64_t magnitude =
        std::int64_t{exponent + lacking - 1} * (1 << kFractionBits) + static_cast<std::int64_t>(kept);
    if (magnitude > kLargest) return sign | kOverflow;
    return magnitude == 0 && kNanIsMinusZero ? 0 : sign | static_cast<std::uint32_t>(magnitude);
  }

  Bits bits_;
};

using F16 = SmallFloat<DType::kF16>;
using BF16 = SmallFloat<DType::kBF16>;
using F8E3M4 = SmallFloat<DType::kF8E3M4>;
using F8E4M3 = SmallFloat<DType::kF8E4M3>;
using F8E4M3B11FNUZ = SmallFloat<DType::kF8E4M3B11FNUZ>;
using F8E4M3FN = SmallFloat<DType::kF8E4M3FN>;
using F8E4M3FNUZ = SmallFloat<DType::kF8E4M3FNUZ>;
using F8E5M2 = SmallFloat<DType::kF8E5M2>;
using F8E5M2FNUZ = SmallFloat<DType::kF8E5M2FNUZ>;
using F8E8M0FNU = SmallFloat<DType::kF8E8M0FNU>;

}  // namespace keg
