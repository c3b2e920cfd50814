#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "tensorkeg/serial.hpp"
#include "tensorkeg/serial/names.hpp"
#include "tensorkeg/serial/tensor.hpp"
#include "tensorkeg/value.hpp"

/// Typed values into a Value tree and out again. Unlike serial.hpp, it needs the library.
namespace keg {

/// A tree of plain data: a struct becomes a map from the names of its fields. Tensors are shared, not copied.
template <class T>
[[nodiscard]] Value to_value(const T& typed);

namespace serial {

template <class T>
concept TreePart = std::same_as<T, Value> || std::same_as<T, Tensor>;
template <class T>
concept ByteRange = kind_of<T>() == Kind::kSequence && Contiguous<T> && std::same_as<Item<T>, std::byte>;
/// An optional whose content can be null itself, and so is wrapped in a tuple.
template <class T>
concept Ambiguous =
    std::same_as<typename T::value_type, Value> || kIsA<typename T::value_type, std::optional>;

template <class T>
concept SmallInteger = std::integral<T> && !std::same_as<T, bool> && (sizeof(T) < 8 || std::is_signed_v<T>);
/// A map that a Value's map can stand for.
template <class T>
concept SimpleMap = Mapping<T> && requires(T& map, typename T::key_type key) { map.at(key); } &&
                    (kind_of<typename T::key_type>() == Kind::kString || SmallInteger<typename T::key_type>);

template <class T, class Use>
void each_in_order(const T& range, Use use) {
  if constexpr (Unordered<T>) {
    each_sorted(range, [&](const auto& entry) { return use(entry), true; });
  } else {
    for (const Item<T>& item : range) use(item);
  }
}

template <class T>
Value number_to_value(T number) {
  if constexpr (Int128<T>) {
    Bytes bytes = encode(number);
    if constexpr (!kIsSigned<T>) bytes.push_back(std::byte{0});
    return Value::big_int(std::move(bytes));
  } else if constexpr (std::same_as<T, std::byte>) {
    return std::to_integer<int>(number);
  } else {
    return number;
  }
}

template <class T>
Value container_to_value(const T& range) {
  if constexpr (SimpleMap<T>) {
    Map map;
    each_in_order(range, [&](const auto& entry) {
      if constexpr (SmallInteger<typename T::key_type>) {
        map.insert(entry.first, keg::to_value(entry.second));
      } else {
        map.insert(std::string_view(entry.first), keg::to_value(entry.second));
      }
    });
    return map;
  } else {
    List items;
    items.reserve(std::size(range));
    each_in_order(range, [&](const auto& item) { items.push_back(keg::to_value(item)); });
    return items;
  }
}

template <class... T>
Value tuple_value(const T&... parts) {
  List items;
  (items.push_back(keg::to_value(parts)), ...);
  return Value::tuple(std::move(items));
}

/// Fills typed values from a tree. After an exception, `path` leads to the value at fault.
class Taker {
 public:
  Path path;

  template <class T>
  void take(const Value& value, T& typed) {
    if constexpr (std::same_as<T, Value>) {
      typed = value;
    } else if constexpr (std::same_as<T, Tensor>) {
      typed = value.as_tensor();
    } else {
      take_kind<kind_of<T>()>(value, typed);
    }
  }

 private:
  [[noreturn]] static void mismatch(const std::string& cause) { throw Error(Code::kMismatch, cause); }

  template <Kind kKind, class T>
  void take_kind(const Value& value, T& typed) {
    if constexpr (kKind == Kind::kBool) {
      typed = value.as_bool();
    } else if constexpr (Float<T>) {
      const double number =
          value.kind() == Value::Kind::kInt ? static_cast<double>(value.as_int()) : value.as_float();
      if (std::isfinite(number) && std::abs(number) > std::numeric_limits<T>::max())
        mismatch("the number is out of range");
      typed = static_cast<T>(number);
    } else if constexpr (kKind == Kind::kNumber || kKind == Kind::kEnum) {
      take_integer(value, typed);
    } else if constexpr (kKind == Kind::kComplex) {
      typename T::value_type real = 0, imaginary = 0;
      take_parts(value, real, imaginary);
      typed = T(real, imaginary);
    } else if constexpr (kKind == Kind::kString) {
      typed = std::string_view(value.as_string());
    } else if constexpr (kKind == Kind::kCString) {
      if (value.as_string().find('\0') != std::string::npos) mismatch("a C string cannot hold a zero byte");
      typed = value.as_string().c_str();
    } else if constexpr (ByteRange<T>) {
      decode_into(value.as_bytes(), raw(typed, value.as_bytes().size()));
    } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
      take_items(value.as_list(), typed);
    } else if constexpr (kKind == Kind::kKeyed) {
      take_entries(value, typed);
    } else if constexpr (kKind == Kind::kTuple) {
      std::apply([&](auto&... part) { take_parts(value, part...); }, typed);
    } else if constexpr (kKind == Kind::kOptional) {
      if (value.is_null()) return typed.reset();
      if constexpr (Ambiguous<T>) {
        take_parts(value, typed.emplace());
      } else {
        take(value, typed.emplace());
      }
    } else if constexpr (kKind == Kind::kVariant) {
      std::size_t index = 0;
      expect_size(2, value.as_list().size());
      take_child(0, value[0], index);
      if (index >= std::variant_size_v<T>)
        mismatch("the variant has no alternative " + std::to_string(index));
      with_alternative(typed, index, [&](auto& held) { return take_child(1, value[1], held), true; });
    } else if constexpr (kKind == Kind::kStruct) {
      take_fields(value, typed);
    } else {
      decode_into(value.as_bytes(), typed);
    }
    if constexpr ((kKind == Kind::kEnum || kKind == Kind::kStruct) && Validated<T>) {
      if (!keg_valid(typed)) mismatch("keg_valid refused the value");
    }
  }

  template <class T>
  void take_child(Key key, const Value& value, T& typed) {
    path.push_back(std::move(key));
    take(value, typed);
    path.pop_back();
  }

  static void expect_size(std::size_t expected, std::size_t found) {
    if (expected != found)
      mismatch("expected " + std::to_string(expected) + " items, found " + std::to_string(found));
  }

  template <class T>
  static void take_integer(const Value& value, T& typed) {
    using Number =
        typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>, std::type_identity<T>>::type;
    Bytes bytes = value.as_big_int();
    const bool negative = bytes.back() >= std::byte{0x80};
    if (!kIsSigned<Number> && bytes.back() == std::byte{0}) bytes.pop_back();
    if (bytes.size() > sizeof typed || (negative && !kIsSigned<Number>))
      mismatch("the integer is out of range");
    bytes.resize(sizeof typed, negative ? std::byte{0xff} : std::byte{0});
    std::memcpy(&typed, bytes.data(), sizeof typed);
  }

  template <class... T>
  void take_parts(const Value& value, T&... parts) {
    const List& items = value.as_list();
    expect_size(sizeof...(T), items.size());
    [[maybe_unused]] std::size_t i = 0;
    ((take_child(i, items[i], parts), ++i), ...);
  }

  template <class T>
  void take_items(const List& items, T& range) {
    static_assert(!View<T>, "keg: a span cannot point into a Value. Take a vector");
    if constexpr (Resizable<T>) range.resize(items.size());
    expect_size(std::size(range), items.size());
    std::size_t i = 0;
    for (auto&& item : range) {
      if constexpr (std::same_as<Item<T>, bool>) {
        bool bit = false;
        take_child(i, items[i], bit);
        item = bit;
      } else {
        take_child(i, items[i], item);
      }
      ++i;
    }
  }

  template <class T>
  void take_entries(const Value& value, T& container) {
    container.clear();
    const auto add = [&](auto fill) {
      typename KeyedEntry<T>::Type entry{};
      fill(entry);
      if (!add_entry(container, std::move(entry))) mismatch("a key is repeated");
    };
    if constexpr (SimpleMap<T>) {
      static_assert(!View<typename T::key_type>,
                    "keg: the keys of a map taken from a Value must own their text");
      for (const Entry& stored : value.as_map()) {
        add([&](auto& entry) {
          take_child(stored.key, stored.key.is_int() ? Value(stored.key.number()) : Value(stored.key.text()),
                     entry.first);
          take_child(stored.key, stored.value, entry.second);
        });
      }
    } else {
      for (const Value& stored : value.as_list()) {
        add([&](auto& entry) { take_child(container.size(), stored, entry); });
      }
    }
  }

  template <class T>
  void take_fields(const Value& value, T& typed) {
    // Looking through a record lets a struct be taken from a Python dataclass or namespace.
    const Map& map = (value.kind() == Value::Kind::kRecord ? value.as_record().value : value).as_map();
    const auto& names = kFieldNames<T>;
    for (const Entry& entry : map) {
      if (std::find(names.begin(), names.end(), entry.key.text()) == names.end()) {
        path.push_back(entry.key);
        mismatch("the struct has no such field");
      }
    }
    [[maybe_unused]] auto name = names.begin();
    [[maybe_unused]] const auto one = [&](auto& field) {
      if (const Value* found = map.find(*name)) take_child(*name, *found, field);
      ++name;
    };
    Serializer<T>::List::visit(typed, [&](auto&... field) { (one(field), ...); });
  }
};

template <Kind kKind, class T>
Value kind_to_value(const T& typed) {
  if constexpr ((kKind == Kind::kEnum || kKind == Kind::kStruct) && Validated<T>) {
    if (!keg_valid(typed)) throw Error(Code::kInvalidArgument, "keg_valid refused the value");
  }
  if constexpr (kKind == Kind::kBool || kKind == Kind::kNumber) {
    return number_to_value(typed);
  } else if constexpr (kKind == Kind::kEnum) {
    return number_to_value(std::bit_cast<std::underlying_type_t<T>>(typed));
  } else if constexpr (kKind == Kind::kComplex) {
    return tuple_value(typed.real(), typed.imag());
  } else if constexpr (kKind == Kind::kString) {
    return std::string_view(typed);
  } else if constexpr (kKind == Kind::kCString) {
    if (typed == nullptr) throw Error(Code::kInvalidArgument, "the C string is a null pointer");
    return typed;
  } else if constexpr (ByteRange<T>) {
    return Bytes(typed.begin(), typed.end());
  } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence || kKind == Kind::kKeyed) {
    return container_to_value(typed);
  } else if constexpr (kKind == Kind::kTuple) {
    return std::apply([](const auto&... part) { return tuple_value(part...); }, typed);
  } else if constexpr (kKind == Kind::kOptional) {
    if (!typed.has_value()) return {};
    return Ambiguous<T> ? tuple_value(*typed) : keg::to_value(*typed);
  } else if constexpr (kKind == Kind::kVariant) {
    return std::visit([&](const auto& held) { return tuple_value(typed.index(), held); }, typed);
  } else if constexpr (kKind == Kind::kStruct) {
    Map map;
    [[maybe_unused]] auto name = kFieldNames<T>.begin();
    Serializer<T>::List::visit(typed, [&](const auto&... field) {
      if (!(map.insert(*name++, keg::to_value(field)) && ...)) {
        throw Error(Code::kInvalidArgument, "two fields of the struct have the same name");
      }
    });
    return map;
  } else {
    return keg::encode(typed);
  }
}

}  // namespace serial

template <class T>
Value to_value(const T& typed) {
  if constexpr (serial::TreePart<T>) {
    return typed;
  } else {
    return serial::kind_to_value<serial::kind_of<T>()>(typed);
  }
}

/// The inverse of `to_value`. A field that the tree lacks keeps its default. Views point into `value`.
///
/// Throws: Error, with kMismatch and the path of the value, for another kind, a number out of range or a key
///         that is no field.
template <class T>
[[nodiscard]] T from_value(const Value& value) {
  T typed{};
  serial::Taker taker;
  try {
    taker.take(value, typed);
  } catch (const Error& error) {
    if (taker.path.empty()) throw;
    throw Error(error.code(), '"' + printable(to_string(taker.path)) + "\": " + error.what());
  }
  return typed;
}

}  // namespace keg
