#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "tensorkeg/direct/in.hpp"
#include "tensorkeg/direct/out.hpp"
#include "tensorkeg/serial/value.hpp"

#pragma GCC visibility push(default)
/// The usual members of a struct on the short way, in the form that `serial::Builder` gives them. Reading
/// expects exactly that form, and leaves any other to `serial::Taker`.
namespace keg::direct {

using serial::Item;
using serial::Kind;

template <class T>
concept Int64 = std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8;

template <class T>
bool fits_in(std::int64_t number) {
  return static_cast<std::int64_t>(static_cast<T>(number)) == number && (std::is_signed_v<T> || number >= 0);
}

/// The sizes of a numeric range of T, with room for its own first.
template <class T, std::size_t... kOuter>
constexpr auto sizes_of() {
  if constexpr (serial::kIsArray<T>) {
    return sizes_of<Item<T>, kOuter..., sizeof(T) / sizeof(Item<T>)>();
  } else {
    return std::array<std::int64_t, 1 + sizeof...(kOuter)>{0, kOuter...};
  }
}

/// False if a Serializer names a dtype whose elements are not T's size.
template <class T>
bool fills_its_dtype() {
  if constexpr (serial::kIsArray<T>) {
    return fills_its_dtype<Item<T>>();
  } else if constexpr (requires { Serializer<T>::kDType; }) {
    const DType dtype = serial::element_type<T>();
    return dtype.block_elements() == 1 && dtype.block_bytes() == sizeof(T);
  } else {
    return true;
  }
}

template <class T>
bool is_valid([[maybe_unused]] const T& typed) {
  if constexpr (serial::Validated<T>) return keg_valid(typed);
  return true;
}

template <class T>
inline constexpr bool kHasVersion = serial::version_of<T>() > 1;

template <class T>
bool write(Out& out, const T& typed);
template <class T>
bool read(In& in, T& typed);

template <class R>
bool write_range(Out& out, const R& range) {
  if constexpr (serial::ByteRange<R>) {
    return out.bytes({std::data(range), std::size(range)});
  } else if constexpr (serial::NumericRange<R>) {
    auto shape = sizes_of<Item<R>>();
    shape[0] = static_cast<std::int64_t>(std::size(range));
    return fills_its_dtype<Item<R>>() &&
           out.numbers(serial::element_type<Item<R>>(), shape,
                       std::as_bytes(std::span(std::data(range), std::size(range))));
  } else {
    Container list;
    if (!out.begin(list, Tag::kList, std::size(range))) return false;
    for (const Item<R>& item : range) {
      if (!out.item(list) || !direct::write(out, item)) return false;
    }
    return out.end(list);
  }
}

template <class R>
bool give_size(R& range, std::size_t size) {
  if constexpr (serial::Resizable<R>) range.resize(size);
  return std::size(range) == size;
}

template <class R>
bool read_range(In& in, R& range) {
  if constexpr (serial::View<R>) {
    return false;
  } else if constexpr (serial::ByteRange<R>) {
    std::span<const std::byte> data;
    return in.bytes(data) && give_size(range, data.size()) &&
           (std::copy(data.begin(), data.end(), range.begin()), true);
  } else if constexpr (serial::NumericRange<R>) {
    std::span<const std::byte> data;
    return fills_its_dtype<Item<R>>() &&
           in.numbers(serial::element_type<Item<R>>(), sizes_of<Item<R>>(), sizeof(Item<R>), data) &&
           give_size(range, data.size() / sizeof(Item<R>)) &&
           (data.empty() || in.copy(data, std::data(range)));
  } else {
    Container list;
    if (!in.begin(list, Tag::kList) || !give_size(range, list.count)) return false;
    for (auto&& item : range) {
      if constexpr (std::same_as<Item<R>, bool>) {
        bool bit = false;
        if (!in.item(list) || !in.boolean(bit)) return false;
        item = bit;
      } else if (!in.item(list) || !direct::read(in, item)) {
        return false;
      }
    }
    return in.end(list);
  }
}

template <class E>
bool write_enumerator(Out& out, const E& typed) {
  std::underlying_type_t<E> number;
  std::memcpy(&number, &typed, sizeof number);
  const auto& numbers = serial::kEnumerators<E>.numbers;
  const std::size_t index = std::find(numbers.begin(), numbers.end(), number) - numbers.begin();
  return index == numbers.size() ? direct::write(out, number) : out.text(serial::kNameTable<E>.names[index]);
}

template <class E>
bool read_enumerator(In& in, E& typed) {
  std::underlying_type_t<E> number{};
  if (std::string_view name; in.is_at(Tag::kString)) {
    if (!in.text(name)) return false;
    const auto names = serial::kNameTable<E>.names;
    const std::size_t index = std::find(names.begin(), names.end(), name) - names.begin();
    if (index == names.size()) return false;
    number = serial::kEnumerators<E>.numbers.data()[index];
  } else if (!direct::read(in, number)) {
    return false;
  }
  std::memcpy(&typed, &number, sizeof number);
  return true;
}

template <class T>
bool write_fields(Out& out, const T& typed) {
  using Members = typename Serializer<T>::List;
  Container map;
  if (!out.begin(map, Tag::kMap, Members::kCount + kHasVersion<T>)) return false;
  if (kHasVersion<T> && !(out.key(map, serial::kVersionKey) && out.integer(serial::version_of<T>())))
    return false;
  const auto each = [&](const auto&... field) KEG_INLINE {
    [[maybe_unused]] constexpr auto kNames = serial::kFieldNames<T>;
    [[maybe_unused]] std::size_t i = 0;
    return ((out.key(map, kNames[i++]) && direct::write(out, field)) && ...);
  };
  return Members::visit(typed, each) && out.end(map);
}

template <class T>
bool read_fields(In& in, T& typed) {
  using Members = typename Serializer<T>::List;
  Container map;
  if (!in.begin(map, Tag::kMap) || map.count != Members::kCount + kHasVersion<T>) return false;
  if (std::int64_t version = 0; kHasVersion<T> && !(in.key(map, serial::kVersionKey) && in.integer(version) &&
                                                    version == serial::version_of<T>())) {
    return false;
  }
  const auto each = [&](auto&... field) KEG_INLINE {
    [[maybe_unused]] constexpr auto kNames = serial::kFieldNames<T>;
    [[maybe_unused]] std::size_t i = 0;
    return ((in.key(map, kNames[i++]) && direct::read(in, field)) && ...);
  };
  return Members::visit(typed, each) && in.end(map);
}

template <class T>
bool write([[maybe_unused]] Out& out, [[maybe_unused]] const T& typed) {
  [[maybe_unused]] constexpr Kind kKind = serial::tree_kind<T>();
  if constexpr (std::same_as<T, Value>) {
    return out.tree(typed);
  } else if constexpr (std::same_as<T, Tensor>) {
    return out.tensor(typed);
  } else if constexpr (kKind == Kind::kBool) {
    return out.boolean(typed);
  } else if constexpr (kKind == Kind::kNumber && Int64<T>) {
    const auto number = static_cast<std::int64_t>(+typed);
    return fits_in<T>(number) && out.integer(number);
  } else if constexpr (kKind == Kind::kNumber && serial::Float<T>) {
    return out.number(typed);
  } else if constexpr (kKind == Kind::kEnum) {
    return is_valid(typed) && write_enumerator(out, typed);
  } else if constexpr (kKind == Kind::kString) {
    return out.text(std::string_view(typed));
  } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
    return write_range(out, typed);
  } else if constexpr (kKind == Kind::kOptional) {
    if constexpr (serial::Nullable<typename T::value_type>) return false;
    return typed.has_value() ? direct::write(out, *typed) : out.null();
  } else if constexpr (kKind == Kind::kStruct) {
    return is_valid(typed) && write_fields(out, typed);
  } else {
    return false;
  }
}

template <class T>
bool read([[maybe_unused]] In& in, [[maybe_unused]] T& typed) {
  [[maybe_unused]] constexpr Kind kKind = serial::tree_kind<T>();
  if constexpr (std::same_as<T, Value>) {
    return in.tree(typed);
  } else if constexpr (std::same_as<T, Tensor>) {
    return in.tensor(typed);
  } else if constexpr (kKind == Kind::kBool) {
    return in.boolean(typed);
  } else if constexpr (kKind == Kind::kNumber && Int64<T>) {
    std::int64_t number = 0;
    return in.integer(number) && fits_in<T>(number) && (typed = static_cast<T>(number), true);
  } else if constexpr (kKind == Kind::kNumber && serial::Float<T>) {
    double number = 0;
    return in.number(number) &&
           !(std::isfinite(number) && std::abs(number) > std::numeric_limits<T>::max()) &&
           (typed = static_cast<T>(number), true);
  } else if constexpr (kKind == Kind::kEnum) {
    return read_enumerator(in, typed) && is_valid(typed);
  } else if constexpr (kKind == Kind::kString) {
    std::string_view text;
    return in.text(text) && (typed = text, true);
  } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
    return read_range(in, typed);
  } else if constexpr (kKind == Kind::kOptional) {
    if constexpr (serial::Nullable<typename T::value_type>) return false;
    if (in.null()) return typed.reset(), true;
    return direct::read(in, typed.has_value() ? *typed : typed.emplace());
  } else if constexpr (kKind == Kind::kStruct) {
    return read_fields(in, typed) && is_valid(typed);
  } else {
    return false;
  }
}

/// A value of any type that a message is to fill, by either way.
struct Destination {
  template <class T>
  explicit Destination(T& value)
      : typed(&value),
        read([](In& in, void* to) { return direct::read(in, *static_cast<T*>(to)); }),
        take([](serial::Taking& taking, const Value& tree, void* to) {
          serial::Taker<false>(taking).run(tree, *static_cast<T*>(to), false);
        }) {}

  void* typed;
  bool (*read)(In& in, void* typed);
  void (*take)(serial::Taking& taking, const Value& tree, void* typed);
};

// The general way.
void decode_tree(std::span<const std::byte> message, const Destination& destination,
                 const ReadOptions& options);
void encode_tree(Bytes& message, const Value& tree, const WriteOptions& options);

}  // namespace keg::direct
#pragma GCC visibility pop
