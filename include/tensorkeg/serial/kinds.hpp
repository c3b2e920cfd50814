#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "tensorkeg/serial/aggregate.hpp"

namespace keg {

template <class T>
struct Serializer;

/// Sorts types into the kinds that the encodings know.
namespace serial {

enum class Kind {
  kBool,
  kNumber,
  kEnum,
  kComplex,
  kBitwise,
  kString,
  kCString,
  kArray,
  kSequence,
  kKeyed,
  kTuple,
  kOptional,
  kVariant,
  kOwner,
  kDuration,
  kTimePoint,
  kPath,
  kStruct,
  kCustom,
  kPointer,
  kUnknown,
};

template <class... T>
struct Types {};

/// For a static_assert that fails only when it is instantiated.
template <class...>
inline constexpr bool kNever = false;

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
inline constexpr bool kIsArray = std::is_bounded_array_v<T>;
template <class T, std::size_t N>
inline constexpr bool kIsArray<std::array<T, N>> = true;

template <class T>
inline constexpr bool kIsSpan = false;
template <class T, std::size_t N>
inline constexpr bool kIsSpan<std::span<T, N>> = true;

template <class T>
concept Int128 = std::same_as<T, __int128_t> || std::same_as<T, __uint128_t>;
template <class T>
concept Integer = std::integral<T> || Int128<T>;
template <class T>
concept Float = std::same_as<T, float> || std::same_as<T, double>;

template <class R>
concept Resizable = requires(R& range) { range.resize(range.size()); };
template <class R>
concept Contiguous = requires(R& range) { std::data(range); };
/// A range that is decoded by pointing it into the input.
template <class R>
concept View = std::same_as<R, std::string_view> || (kIsSpan<R> && std::is_const_v<typename R::element_type>);

template <class R>
struct ItemOf : std::remove_cv<typename R::value_type> {};
template <class T, std::size_t N>
struct ItemOf<T[N]> : std::remove_cv<T> {};
template <class R>
using Item = typename ItemOf<std::remove_cvref_t<R>>::type;

// Standard types are known by their members, which spares their headers and admits look-alikes.
template <class T>
concept Keyed = requires(T& range, const typename T::key_type& key) { range.count(key); };
template <class T>
concept Complex = Float<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type) &&
                  requires(T& number) { number.imag(number.real()); };
/// F16, BF16 or one of the f8 types.
template <class T>
concept NarrowFloat = requires(T& number) { T::kDType, T::from_bits(number.bits()); };
/// A unique_ptr or a shared_ptr.
template <class T>
concept Owner = requires(T& pointer, typename T::element_type* raw) { pointer.reset(raw), *pointer; };

template <class T>
constexpr Kind wrapper_kind() {
  if constexpr (NarrowFloat<T>) {
    return Kind::kBitwise;
  } else if constexpr (Owner<T>) {
    return Kind::kOwner;
  } else if constexpr (requires(T& span) { span.count(), T::period::den; }) {
    return Kind::kDuration;
  } else if constexpr (requires(T& time) { time.time_since_epoch(); }) {
    return Kind::kTimePoint;
  } else if constexpr (requires(T& path) { path.native(), T::preferred_separator; }) {
    return Kind::kPath;
  } else {
    return Kind::kUnknown;
  }
}

template <class T>
constexpr Kind builtin_kind() {
  if constexpr (requires { typename T::KegFields; }) {
    return Kind::kStruct;
  } else if constexpr (std::same_as<T, bool>) {
    return Kind::kBool;
  } else if constexpr (Integer<T> || Float<T> || std::same_as<T, std::byte>) {
    return Kind::kNumber;
  } else if constexpr (std::is_enum_v<T>) {
    return Kind::kEnum;
  } else if constexpr (std::same_as<T, const char*>) {
    return Kind::kCString;
  } else if constexpr (std::is_pointer_v<T> || std::is_member_pointer_v<T>) {
    return Kind::kPointer;
  } else if constexpr (kIsArray<T>) {
    return Kind::kArray;
  } else if constexpr (requires { requires std::same_as<typename T::traits_type::char_type, char>; } &&
                       std::convertible_to<T, std::string_view>) {
    return Kind::kString;
  } else if constexpr (kIsSpan<T> || (Resizable<T> && requires(T range) { range.emplace_back(); })) {
    return Kind::kSequence;
  } else if constexpr (Keyed<T>) {
    return Kind::kKeyed;
  } else if constexpr (kIsA<T, std::pair> || kIsA<T, std::tuple>) {
    return Kind::kTuple;
  } else if constexpr (kIsA<T, std::optional>) {
    return Kind::kOptional;
  } else if constexpr (kIsA<T, std::variant>) {
    return Kind::kVariant;
  } else if constexpr (Complex<T>) {
    return Kind::kComplex;
  } else if constexpr (std::is_aggregate_v<T>) {
    return PlainAggregate<T> ? Kind::kStruct : Kind::kUnknown;
  } else {
    return wrapper_kind<T>();
  }
}

/// The Serializer of a type that has no specialisation.
template <class T, Kind = builtin_kind<T>()>
struct Builtin;

template <class T>
constexpr Kind kind_of() {
  if constexpr (requires { Serializer<T>::kKind; }) {
    return Serializer<T>::kKind;
  } else {
    return Kind::kCustom;
  }
}

/// An enum or struct for which the user has defined `bool keg_valid(const T&)`.
template <class T>
concept Validated = requires(const T& value) {
  { keg_valid(value) } -> std::convertible_to<bool>;
};

/// Whether T is plain data in C's sense, and holds no pointer.
template <class T>
constexpr bool is_plain() {
  constexpr Kind kKind = kind_of<T>();
  if constexpr (kKind == Kind::kArray) {
    return is_plain<Item<T>>();
  } else if constexpr (kKind == Kind::kStruct) {
    return Serializer<T>::template has_plain_fields<T>();
  } else {
    return kKind <= Kind::kBitwise;
  }
}

/// Whether T's bytes in memory are its encoding, and any such bytes are a valid T.
template <class T, class W>
constexpr bool is_image() {
  constexpr Kind kKind = kind_of<T>();
  if constexpr (kKind == Kind::kNumber) {
    return Int128<T> ? W::kHasInt128 && !W::kRustScalars : Float<T> || sizeof(T) == 1 || !W::kRustScalars;
  } else if constexpr (kKind == Kind::kEnum) {
    return !W::kRustScalars && !Validated<T> && is_image<std::underlying_type_t<T>, W>();
  } else if constexpr (kKind == Kind::kArray) {
    return is_image<Item<T>, W>() && !std::same_as<T, std::array<Item<T>, 0>>;
  } else if constexpr (kKind == Kind::kStruct) {
    return !W::kFieldCounts && Serializer<T>::template has_image_fields<T, W>();
  } else {
    return kKind == Kind::kComplex || kKind == Kind::kBitwise;
  }
}

template <class T>
struct Builtin<T, Kind::kPointer> {
  static_assert(kNever<T>,
                "keg: a pointer cannot be serialized. Pass what it points at, a std::span, or a const char*");
};

template <class T>
struct Builtin<T, Kind::kUnknown> {
  static_assert(kNever<T>,
                "keg: this type has no encoding. List its fields with keg::Fields, or specialise "
                "keg::Serializer. For a keg::Tensor, include tensorkeg/serial/tensor.hpp");
};

}  // namespace serial

/// How a T is written and read, in every encoding. Specialise it for a type that is not a standard one or a
/// plain aggregate, by deriving from `Fields` or `Bitwise`, or with these two functions:
///
///     static bool write(auto& out, const T& value) { return out(value.a(), value.b()); }
///     static bool read(auto& in, T& value);
///
/// Both return false on failure, which `fail(code, "literal")` on either cursor reports. `write` also serves
/// `encoded_size`, so it must write the same each time it is called. A T must take at least one byte.
template <class T>
struct Serializer : serial::Builtin<T> {};

}  // namespace keg
