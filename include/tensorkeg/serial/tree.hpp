#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "tensorkeg/serial.hpp"
#include "tensorkeg/serial/names.hpp"
#include "tensorkeg/serial/tensor.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
/// What a typed value's form in a tree depends on. Both directions use it.
namespace keg::serial {

template <class T>
concept TreePart = std::same_as<T, Value> || std::same_as<T, Tensor>;

/// `kind_of` for a type that may be part of a tree already.
template <class T>
constexpr Kind tree_kind() {
  if constexpr (TreePart<T>) {
    return Kind::kCustom;
  } else {
    return kind_of<T>();
  }
}

template <class T>
concept ByteRange = tree_kind<T>() == Kind::kSequence && Contiguous<T> && std::same_as<Item<T>, std::byte>;
/// An optional or a pointer whose content can be null itself, and so is wrapped in a tuple.
template <class Content>
concept Nullable =
    std::same_as<Content, Value> || kIsA<Content, std::optional> || tree_kind<Content>() == Kind::kOwner;

template <class T>
concept SmallInteger = std::integral<T> && !std::same_as<T, bool> && (sizeof(T) < 8 || std::is_signed_v<T>);
/// A map that a Value's map can stand for.
template <class T>
concept SimpleMap = Mapping<T> && requires(T& map, typename T::key_type key) {
  map.at(key);
} && (tree_kind<typename T::key_type>() == Kind::kString || SmallInteger<typename T::key_type>);

/// Whether T is one element of a tensor, or arrays of them with no gaps.
template <class T>
constexpr bool is_numeric() {
  constexpr Kind kKind = tree_kind<T>();
  if constexpr (kKind == Kind::kArray) {
    return !std::same_as<T, std::array<Item<T>, 0>> && is_numeric<Item<T>>();
  } else {
    return (kKind == Kind::kNumber && !Int128<T>) || kKind == Kind::kComplex || kKind == Kind::kBitwise;
  }
}

/// A range whose memory is a tensor's.
template <class R>
concept NumericRange = Contiguous<R> && is_numeric<Item<R>>();

template <class T>
DType element_type() {
  if constexpr (kind_of<T>() == Kind::kArray) {
    return element_type<Item<T>>();
  } else if constexpr (requires { Serializer<T>::kDType; }) {
    return Serializer<T>::kDType;
  } else if constexpr (NarrowFloat<T>) {
    return T::kDType;
  } else if constexpr (kind_of<T>() == Kind::kBitwise) {
    return DType::opaque(sizeof(T));
  } else {
    return DType::of<T>();
  }
}

/// The shape of `count` numeric items.
template <class T>
Shape shape_of(std::size_t count) {
  Shape shape{static_cast<std::int64_t>(count)};
  if constexpr (kind_of<T>() == Kind::kArray) {
    const Shape inner = shape_of<Item<T>>(sizeof(T) / sizeof(Item<T>));
    shape.insert(shape.end(), inner.begin(), inner.end());
  }
  return shape;
}

/// A view of a numeric range, which is read-only if its items are const.
template <class R>
Tensor tensor_over(R& range) {
  const std::span items(std::data(range), std::size(range));
  return Tensor::borrow(items, element_type<Item<R>>(), shape_of<Item<R>>(items.size()));
}

/// The tick of a duration, in seconds.
struct Unit {
  std::int64_t numerator;
  std::int64_t denominator;

  template <class Duration>
  static constexpr Unit of() {
    return {Duration::period::num, Duration::period::den};
  }
};

/// "ms", "h", or for another unit "1/30 s".
std::string to_string(Unit unit);

/// Throws `error` again, with the path before its message.
[[noreturn]] void fail_at(const Path& path, const Error& error);

}  // namespace keg::serial
#pragma GCC visibility pop
