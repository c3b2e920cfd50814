#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensorkeg/toolchain.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// The type of a tensor's elements. Written as `DType::kF32`, `DType::of<float>()` or `DType::opaque(12)`.
class DType {
 public:
  /// The numbers are stored in .keg files, so they never change.
  // clang-format off
  enum Id : std::uint8_t {
    kOpaque = 0, kBool, kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64,
    kF16 = 10, kBF16, kF32, kF64,
    // Complex numbers, named by their total bits, real part first.
    kC32 = 14, kC64, kC128,
    kF8E3M4 = 17, kF8E4M3, kF8E4M3B11FNUZ, kF8E4M3FN, kF8E4M3FNUZ, kF8E5M2, kF8E5M2FNUZ, kF8E8M0FNU,
    // Packed, the first element in the lowest bits.
    kF6E2M3FN = 25, kF6E3M2FN, kF4E2M1FN, kU4, kI4, kU2, kI2,
    // GGUF's quantised blocks: 64 plus ggml's type number.
    kQ4_0 = 66, kQ4_1, kQ5_0 = 70, kQ5_1, kQ8_0, kQ8_1, kQ2_K, kQ3_K, kQ4_K, kQ5_K, kQ6_K, kQ8_K,
    kIQ2_XXS = 80, kIQ2_XS, kIQ3_XXS, kIQ1_S, kIQ4_NL, kIQ3_S, kIQ2_S, kIQ4_XS, kIQ1_M = 93,
    kTQ1_0 = 98, kTQ2_0, kMXFP4 = 103, kNVFP4, kQ1_0, kQ2_0,
  };
  // clang-format on

  enum class Family { kOpaque, kBool, kUnsigned, kSigned, kFloat, kComplex, kQuantised };

  constexpr DType(Id id = kU8) noexcept : id_(id), opaque_bytes_(id == kOpaque ? 1 : 0) {}

  /// Elements of `bytes` bytes that are carried but not understood. Throws kInvalidArgument for 0.
  [[nodiscard]] static DType opaque(std::uint32_t bytes);

  /// The type with this `name()`, if there is one.
  [[nodiscard]] static std::optional<DType> from_name(std::string_view name);

  /// The type of a C++ bool, integer, float, double or std::complex, or of a float from floats.hpp.
  template <class T>
  [[nodiscard]] static constexpr DType of() noexcept {
    using U = std::remove_cv_t<T>;
    if constexpr (std::is_same_v<U, bool>) {
      return kBool;
    } else if constexpr (std::is_same_v<U, std::byte>) {
      return kU8;
    } else if constexpr (std::is_integral_v<U> && sizeof(U) <= 8) {
      constexpr Id kUnsigned = sizeof(U) == 1 ? kU8 : sizeof(U) == 2 ? kU16 : sizeof(U) == 4 ? kU32 : kU64;
      return static_cast<Id>(kUnsigned + (std::is_signed_v<U> ? 1 : 0));
    } else if constexpr (std::is_same_v<U, float> || std::is_same_v<U, double>) {
      return sizeof(U) == 4 ? kF32 : kF64;
    } else if constexpr (requires { DType(U::kDType); }) {
      return U::kDType;
    } else {
      // std::complex is known by its members, since its header is slow to compile.
      static_assert(
          requires(U u) { u.imag(); } && (sizeof(U) == 8 || sizeof(U) == 16),
          "this C++ type has no DType: pass the DType and untyped bytes instead");
      return sizeof(U) == 8 ? kC64 : kC128;
    }
  }

  [[nodiscard]] constexpr Id id() const noexcept { return id_; }
  /// "f32", "bf16", "f8_e4m3fn", "q4_k", "opaque12" and so on.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Family family() const noexcept;

  /// Elements are stored in blocks of `block_elements()` that take `block_bytes()`. A block is one element,
  /// except in the packed and the quantised types.
  [[nodiscard]] std::uint32_t block_elements() const noexcept;
  [[nodiscard]] std::uint32_t block_bytes() const noexcept;
  /// The alignment that its data needs. It is also the unit of byte order.
  [[nodiscard]] std::uint32_t alignment() const noexcept;

  friend constexpr bool operator==(DType, DType) = default;

 private:
  Id id_;
  std::uint32_t opaque_bytes_;
};

}  // namespace keg
#pragma GCC visibility pop
