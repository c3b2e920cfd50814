#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

#include "tensorkeg/serial/tree.hpp"

namespace keg::serial {

/// What a contiguous sequence of numbers becomes.
enum class Form { kList, kCopy, kView };

/// Makes the tree of a typed value.
class Builder {
 public:
  Builder(Form form, const Limits& limits) : form_(form), pointers_left_(limits.max_depth) {}

  template <class T>
  Value run(const T& typed) {
    try {
      return build(typed);
    } catch (const Error& error) {
      std::reverse(failed_at_.begin(), failed_at_.end());
      fail_at(failed_at_, error);
    }
  }

 private:
  template <class T>
  Value build(const T& typed) {
    if constexpr (TreePart<T>) {
      return typed;
    } else {
      return build_kind<kind_of<T>()>(typed);
    }
  }

  template <class T>
  Value child(const auto& key, const T& typed) {
    try {
      return build(typed);
    } catch (const Error&) {
      failed_at_.emplace_back(key);
      throw;
    }
  }

  [[noreturn]] static void refuse(const char* cause) { throw Error(Code::kInvalidArgument, cause); }

  template <Kind kKind, class T>
  Value build_kind(const T& typed) {
    if constexpr ((kKind == Kind::kEnum || kKind == Kind::kStruct) && Validated<T>) {
      if (!keg_valid(typed)) refuse("keg_valid refused the value");
    }
    if constexpr (kKind == Kind::kBool || kKind == Kind::kNumber) {
      return number(typed);
    } else if constexpr (kKind == Kind::kBitwise && NarrowFloat<T>) {
      return double{static_cast<float>(typed)};
    } else if constexpr (kKind == Kind::kEnum) {
      return enumerator(typed);
    } else if constexpr (kKind == Kind::kComplex) {
      return tuple(typed.real(), typed.imag());
    } else if constexpr (kKind == Kind::kString) {
      return std::string_view(typed);
    } else if constexpr (kKind == Kind::kCString) {
      if (typed == nullptr) refuse("the C string is a null pointer");
      return typed;
    } else if constexpr (kKind == Kind::kPath) {
      return typed.native();
    } else if constexpr (ByteRange<T>) {
      return Bytes(typed.begin(), typed.end());
    } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
      if constexpr (NumericRange<T>) {
        if (form_ != Form::kList)
          return form_ == Form::kView ? tensor_over(typed) : tensor_over(typed).clone();
      }
      return list(typed);
    } else if constexpr (kKind == Kind::kKeyed) {
      return entries(typed);
    } else if constexpr (kKind == Kind::kTuple) {
      return std::apply([this](const auto&... part) { return this->tuple(part...); }, typed);
    } else if constexpr (kKind == Kind::kOptional) {
      return typed.has_value() ? content(*typed) : Value();
    } else if constexpr (kKind == Kind::kOwner) {
      return pointee(typed);
    } else if constexpr (kKind == Kind::kDuration) {
      return tuple(typed.count(), to_string(Unit::of<T>()));
    } else if constexpr (kKind == Kind::kTimePoint) {
      return build(typed.time_since_epoch());
    } else if constexpr (kKind == Kind::kVariant) {
      return alternative(typed);
    } else if constexpr (kKind == Kind::kStruct) {
      return fields(typed);
    } else {
      return keg::encode(typed);
    }
  }

  template <class T>
  static Value number(T number) {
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

  template <class E>
  static Value enumerator(const E& typed) {
    std::underlying_type_t<E> stored;
    std::memcpy(&stored, &typed, sizeof stored);
    const auto& numbers = kEnumerators<E>.numbers;
    const std::size_t index = std::find(numbers.begin(), numbers.end(), stored) - numbers.begin();
    return index == numbers.size() ? number(stored) : Value(kNameTable<E>.names[index]);
  }

  template <class... T>
  Value tuple(const T&... parts) {
    List items;
    items.reserve(sizeof...(T));
    (items.push_back(child(items.size(), parts)), ...);
    return Value::tuple(std::move(items));
  }

  template <class T>
  Value content(const T& typed) {
    if constexpr (Nullable<T>) {
      return tuple(typed);
    } else {
      return build(typed);
    }
  }

  template <class T>
  Value pointee(const T& pointer) {
    expect_whole_pointee<T>();
    if (!pointer) return {};
    if (pointers_left_ == 0)
      throw Error(Code::kLimit, "pointers form a cycle, or are nested more deeply than Limits::max_depth");
    --pointers_left_;
    Value value = content(*pointer);
    ++pointers_left_;
    return value;
  }

  template <class V>
  Value alternative(const V& variant) {
    if (variant.valueless_by_exception()) refuse("the variant holds no value");
    const std::string_view name = kNameTable<V>.names[variant.index()];
    const Value tag = name.empty() ? Value(variant.index()) : Value(name);
    return std::visit([&](const auto& held) { return this->tuple(tag, held); }, variant);
  }

  template <class T, class Use>
  static void each_in_order(const T& range, Use use) {
    if constexpr (Unordered<T>) {
      each_sorted(range, [&](const auto& entry) { return use(entry), true; });
    } else {
      for (const Item<T>& item : range) use(item);
    }
  }

  template <class T>
  Value list(const T& range) {
    List items;
    items.reserve(std::size(range));
    each_in_order(range, [&](const auto& item) { items.push_back(this->child(items.size(), item)); });
    return items;
  }

  template <class T>
  Value entries(const T& container) {
    if constexpr (SimpleMap<T>) {
      using Stored = std::conditional_t<SmallInteger<typename T::key_type>, std::int64_t, std::string_view>;
      Map map;
      each_in_order(container, [&](const auto& entry) {
        const Stored key(entry.first);
        map.insert(key, this->child(key, entry.second));
      });
      return map;
    } else {
      return list(container);
    }
  }

  template <class T>
  Value fields(const T& typed) {
    Map map;
    if constexpr (version_of<T>() > 1) map.insert(kVersionKey, version_of<T>());
    [[maybe_unused]] auto name = kNameTable<T>.names.begin();
    Serializer<T>::List::visit(
        typed, [&](const auto&... field) { ((map.insert(*name, this->child(*name, field)), ++name), ...); });
    return map;
  }

  Form form_;
  std::uint32_t pointers_left_;
  /// Innermost key first.
  Path failed_at_;
};

/// The tree of `typed`, whose contiguous numbers are tensors in its own memory. It must outlive the tree, and
/// stay unchanged meanwhile.
template <class T>
[[nodiscard]] Value borrowed_value(const T& typed, const Limits& limits = {}) {
  return Builder(Form::kView, limits).run(typed);
}

}  // namespace keg::serial
