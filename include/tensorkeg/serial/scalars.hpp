#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tensorkeg/serial/cursors.hpp"

namespace keg {
namespace serial {

template <class T>
using Unsigned =
    typename std::conditional_t<Int128<T>, std::type_identity<__uint128_t>, std::make_unsigned<T>>::type;

template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < T{};

/// For types whose bytes are their encoding, whichever it is.
template <Kind kOwnKind>
struct Image {
  static constexpr Kind kKind = kOwnKind;

  template <class T>
  KEG_INLINE static bool write(auto& out, const T& value) {
    static_assert(std::is_trivially_copyable_v<T>, "keg: Bitwise is for trivially copyable types");
    return out.image(value);
  }
  KEG_INLINE static bool read(auto& in, auto& value) { return in.image(value); }
};

template <class T>
struct Builtin<T, Kind::kComplex> : Image<Kind::kComplex> {};

template <class T>
struct Builtin<T, Kind::kBitwise> : Image<Kind::kBitwise> {};

template <>
struct Builtin<bool, Kind::kBool> {
  static constexpr Kind kKind = Kind::kBool;

  KEG_INLINE static bool write(auto& out, bool value) { return out.image(value); }

  KEG_INLINE static bool read(auto& in, bool& value) {
    std::uint8_t byte = 0;
    if (!in.image(byte)) return false;
    value = byte != 0;
    return byte <= 1 || in.fail(Code::kCorrupt, "expected 0 or 1 for a bool or an optional, found {}", byte);
  }
};

template <class T>
struct Builtin<T, Kind::kNumber> {
  static constexpr Kind kKind = Kind::kNumber;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const T& value) {
    if constexpr (is_fixed<typename Out::Wire>()) {
      return out.image(value);
    } else if constexpr (std::is_same_v<T, char32_t>) {
      char text[4];
      to_utf8(value, text);
      return (Out::kMeasures || is_character(value) ||
              out.fail(Code::kInvalidArgument, "{} is not a Unicode character", value)) &&
             out.bytes(text, utf8_size(value));
    } else {
      auto bits = static_cast<Unsigned<T>>(value);
      if constexpr (kIsSigned<T>) bits = static_cast<Unsigned<T>>(value < 0 ? ~(bits << 1) : bits << 1);
      return out.varint(bits);
    }
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& value) {
    if constexpr (is_fixed<typename In::Wire>()) {
      return in.image(value);
    } else if constexpr (std::is_same_v<T, char32_t>) {
      char text[4] = {};
      return in.image(text[0]) && in.bytes(text + 1, utf8_size_from(text[0]) - 1) &&
             (from_utf8(text, value) || in.fail(Code::kCorrupt, "the character is not UTF-8"));
    } else {
      Unsigned<T> bits = 0;
      if (!in.varint(bits)) return false;
      if constexpr (kIsSigned<T>) bits = static_cast<Unsigned<T>>((bits & 1) != 0 ? ~(bits >> 1) : bits >> 1);
      value = static_cast<T>(bits);
      return true;
    }
  }

 private:
  template <class W>
  static constexpr bool is_fixed() {
    static_assert(!Int128<T> || W::kHasInt128, "keg: the Tvm and Plugin encodings have no 128-bit integers");
    return Int128<T> ? !W::kRustScalars : is_image<T, W>();
  }
};

/// Enums are moved with memcpy, since loading a value outside the range of a C-style enum is undefined.
template <class T>
struct Builtin<T, Kind::kEnum> {
  static constexpr Kind kKind = Kind::kEnum;
  using Number = std::underlying_type_t<T>;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const T& value) {
    Number number;
    std::memcpy(&number, &value, sizeof number);
    if (!validate(out, value, Code::kInvalidArgument)) return false;
    if constexpr (Out::Wire::kRustScalars) {
      const auto index = static_cast<std::uint32_t>(number);
      return (Out::kMeasures || fits(index, number) ||
              out.fail(Code::kInvalidArgument, "an Oxicode enum must be from 0 to 2^32 - 1")) &&
             out.varint(index);
    } else {
      return out(number);
    }
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& value) {
    Number number{};
    if constexpr (In::Wire::kRustScalars) {
      std::uint32_t index = 0;
      if (!in.varint(index)) return false;
      number = static_cast<Number>(index);
      if (!fits(index, number)) return in.fail(Code::kCorrupt, "{} is too large for the enum", index);
    } else if (!in(number)) {
      return false;
    }
    std::memcpy(&value, &number, sizeof number);
    return validate(in, value, Code::kCorrupt);
  }

 private:
  static constexpr bool fits(std::uint32_t index, Number number) {
    return __int128_t{index} == static_cast<__int128_t>(number);
  }
};

}  // namespace serial

/// A base for the Serializer of a type whose bytes are its encoding, such as CUDA's `half`. The type must
/// have no padding and no pointer, and any bytes must be a valid value.
///
///     template <> struct keg::Serializer<half> : keg::Bitwise {};
using Bitwise = serial::Image<serial::Kind::kBitwise>;

}  // namespace keg
