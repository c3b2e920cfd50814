#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkeg/serial/overwrite.hpp"
#include "tensorkeg/serial/taking.hpp"

namespace keg::serial {

/// Fills typed values from a tree, and keeps their memory where it can. With `kViews`, the tree outlives
/// them.
///
/// What a value held before leaves no trace: a field that the tree lacks is set to its default. `fresh` is
/// the same place in a new object, or null if that is `T{}`.
template <bool kViews>
class Taker {
 public:
  explicit Taker(Taking& taking) : taking_(taking) {}

  /// `is_new` says that `typed` has its defaults.
  template <class T>
  void run(const Value& value, T& typed, bool is_new) {
    taking_.run([&] { take(value, typed, is_new ? &typed : nullptr); });
  }

 private:
  template <class T>
  void take(const Value& value, T& typed, [[maybe_unused]] std::type_identity_t<T>* fresh = nullptr) {
    static_assert(!std::is_const_v<T>, "keg: a const value or member cannot be decoded into");
    if constexpr (TreePart<T>) {
      taking_.assign(value, typed);
    } else if constexpr (is_scalar<T>()) {
      if (value.is_tensor())
        return take_kind<kind_of<T>()>(taking_.scalar_of(value.as_tensor()), typed, fresh);
      take_kind<kind_of<T>()>(value, typed, fresh);
    } else {
      take_kind<kind_of<T>()>(value, typed, fresh);
    }
  }

  template <class T>
  void take_child(Key key, const Value& value, T& typed, std::type_identity_t<T>* fresh = nullptr) {
    taking_.path.push_back(std::move(key));
    take(value, typed, fresh);
    taking_.path.pop_back();
  }

  template <class T>
  static constexpr bool is_scalar() {
    return tree_kind<T>() <= Kind::kBitwise;
  }

  template <Kind kKind, class T>
  void take_kind(const Value& value, T& typed, [[maybe_unused]] T* fresh) {
    static_assert(kViews || (!View<T> && kKind != Kind::kCString),
                  "keg: a view would outlive what it points into. Hold a std::string or a std::vector");
    if constexpr (kKind == Kind::kBool) {
      typed = value.as_bool();
    } else if constexpr (kKind == Kind::kNumber && Float<T>) {
      typed = static_cast<T>(Taking::take_float(value, std::numeric_limits<T>::max()));
    } else if constexpr (kKind == Kind::kNumber) {
      Taking::take_integer(value, &typed, sizeof typed, kIsSigned<T>);
    } else if constexpr (kKind == Kind::kBitwise && NarrowFloat<T>) {
      const double number = Taking::take_float(value, std::numeric_limits<double>::max());
      typed = T(number);
      Taking::expect_kept(number, static_cast<float>(typed));
    } else if constexpr (kKind == Kind::kEnum) {
      take_enumerator(value, typed);
    } else if constexpr (kKind == Kind::kComplex) {
      typename T::value_type real = 0, imaginary = 0;
      take_parts(value, real, imaginary);
      typed = T(real, imaginary);
    } else if constexpr (kKind == Kind::kString || kKind == Kind::kPath) {
      typed = std::string_view(value.as_string());
    } else if constexpr (kKind == Kind::kCString) {
      if (value.as_string().find('\0') != std::string::npos)
        Taking::mismatch("a C string cannot hold a zero byte");
      typed = value.as_string().c_str();
    } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
      take_sequence(value, typed, fresh);
    } else if constexpr (kKind == Kind::kKeyed) {
      take_entries(value, typed);
    } else if constexpr (kKind == Kind::kTuple) {
      std::apply([&](auto&... part) { this->take_parts(value, part...); }, typed);
    } else if constexpr (kKind == Kind::kOptional) {
      value.is_null() ? typed.reset() : take_content(value, typed.has_value() ? *typed : typed.emplace());
    } else if constexpr (kKind == Kind::kOwner) {
      value.is_null() ? typed.reset() : take_content(value, own_pointee(typed));
    } else if constexpr (kKind == Kind::kDuration) {
      typename T::rep count{};
      take(Taking::take_duration(value, Unit::of<T>(), !Float<typename T::rep>), count);
      typed = T(count);
    } else if constexpr (kKind == Kind::kTimePoint) {
      typename T::duration since{};
      take(value, since);
      typed = T(since);
    } else if constexpr (kKind == Kind::kVariant) {
      take_alternative(value, typed);
    } else if constexpr (kKind == Kind::kStruct) {
      take_struct(value, typed, fresh);
    } else {
      decode_into(value.as_bytes(), typed);
    }
  }

  template <class T>
  static void expect_valid([[maybe_unused]] const T& typed) {
    if constexpr (Validated<T>) {
      if (!keg_valid(typed)) Taking::mismatch("keg_valid refused the value");
    }
  }

  template <class E>
  void take_enumerator(const Value& value, E& typed) {
    std::underlying_type_t<E> number{};
    if (value.kind() == Value::Kind::kString) {
      number =
          kEnumerators<E>.numbers.data()[Taking::find_name(value.as_string(), kNameTable<E>, "enumerator")];
    } else {
      take(value, number);
    }
    std::memcpy(&typed, &number, sizeof number);
    expect_valid(typed);
  }

  template <class... T>
  void take_parts(const Value& value, T&... parts) {
    const List& items = value.as_list();
    Taking::expect_size(sizeof...(T), items.size());
    [[maybe_unused]] std::size_t i = 0;
    ((take_child(i, items[i], parts), ++i), ...);
  }

  template <class T>
  void take_content(const Value& value, T& content) {
    if constexpr (Nullable<T>) {
      take_parts(value, content);
    } else {
      take(value, content);
    }
  }

  template <class V>
  void take_alternative(const Value& value, V& variant) {
    const List& parts = value.as_list();
    Taking::expect_size(2, parts.size());
    std::size_t index = 0;
    if (parts[0].kind() == Value::Kind::kString) {
      index = Taking::find_name(parts[0].as_string(), kNameTable<V>, "alternative");
    } else {
      take_child(0, parts[0], index);
    }
    if (index >= std::variant_size_v<V>)
      Taking::mismatch("the variant has no alternative " + std::to_string(index));
    with_alternative(variant, index, [&](auto& held) { return this->take_child(1, parts[1], held), true; });
  }

  /// Whether a tensor's rows can be taken as T's.
  template <class T>
  static constexpr bool takes_rows(int rank = 64) {
    if constexpr (tree_kind<T>() == Kind::kArray || tree_kind<T>() == Kind::kSequence) {
      return rank > 0 && takes_rows<Item<T>>(rank - 1);
    } else {
      return is_scalar<T>();
    }
  }

  template <class R>
  void take_sequence(const Value& value, R& range, R* fresh) {
    if constexpr (ByteRange<R>) {
      if (value.kind() == Value::Kind::kBytes) {
        if (is_unplaced<R>()) return taking_.skip();
        return decode_into(value.as_bytes(), raw(range, value.as_bytes().size()));
      }
    }
    if constexpr (View<R>) {
      static_assert(ByteRange<R>, "keg: a span cannot point into a Value. Take a vector");
      static_cast<void>(value.as_bytes());
    } else {
      if (is_unplaced<R>()) {
        if (value.is_tensor()) taking_.wants_memory(value.as_tensor());
        return taking_.skip();
      }
      if constexpr (NumericRange<R>) {
        if (value.is_tensor() && take_numbers(value.as_tensor(), range)) return;
      }
      if constexpr (takes_rows<Item<R>>()) {
        if (value.is_tensor()) {
          const Tensor rows = taking_.rows_of(value.as_tensor());
          if constexpr (Resizable<R>) {
            // One row shows whether they fit, before there is memory for all.
            if (rows.shape()[0] > 1) take_child(0, Taking::row(rows, 0), *std::make_unique<Item<R>>());
          }
          return take_items(rows.shape()[0], range, fresh,
                            [&](std::size_t i) { return Taking::row(rows, i); });
        }
      }
      const List& items = value.as_list();
      take_items(items.size(), range, fresh, [&](std::size_t i) -> const Value& { return items[i]; });
    }
  }

  /// The spans of a rehearsal's scratch value point nowhere.
  template <class R>
  [[nodiscard]] bool is_unplaced() const {
    return kIsSpan<R> && taking_.is_rehearsal();
  }

  /// Moves a tensor's bytes into the range, unless they are of another type.
  template <class R>
  bool take_numbers(const Tensor& from, R& range) {
    using T = Item<R>;
    const bool is_text = std::same_as<T, char> && (from.dtype() == DType::kI8 || from.dtype() == DType::kU8);
    if ((!is_text && from.dtype() != element_type<T>()) || from.shape().empty()) return false;
    const auto count = static_cast<std::size_t>(from.shape()[0]);
    const Shape shape = shape_of<T>(count);
    if (from.shape() != shape) {
      Taking::mismatch("expected a tensor of shape " + keg::to_string(shape) + ", found " +
                       keg::to_string(from.shape()));
    }
    if constexpr (!Resizable<R>) Taking::expect_size(std::size(range), count);
    if (!taking_.wants_memory(from)) return true;
    if constexpr (Resizable<R>) resize_to_overwrite(range, count);
    taking_.fill(from, tensor_over(range));
    return true;
  }

  template <class R, class Get>
  void take_items(std::size_t count, R& range, [[maybe_unused]] R* fresh, Get get) {
    if constexpr (Resizable<R>) range.resize(count);
    Taking::expect_size(std::size(range), count);
    std::size_t i = 0;
    for (auto&& item : range) {
      if constexpr (std::same_as<Item<R>, bool>) {
        bool bit = false;
        take_child(i, get(i), bit);
        item = bit;
      } else if constexpr (kIsArray<R>) {
        take_child(i, get(i), item, fresh != nullptr ? &(*fresh)[i] : nullptr);
      } else {
        take_child(i, get(i), item);
      }
      ++i;
    }
  }

  template <class T>
  void take_entries(const Value& value, T& container) {
    if constexpr (SimpleMap<T>) {
      take_map(value.as_map(), container);
    } else {
      container.clear();
      const auto add = [&](const Value& stored) { take_entry(stored, container); };
      if constexpr (takes_rows<typename KeyedEntry<T>::Type>()) {
        if (value.is_tensor()) {
          const Tensor rows = taking_.rows_of(value.as_tensor());
          for (std::int64_t i = 0; i < rows.shape()[0]; ++i) add(Taking::row(rows, i));
          return;
        }
      }
      for (const Value& stored : value.as_list()) add(stored);
    }
  }

  template <class T>
  void take_entry(const Value& stored, T& container) {
    typename KeyedEntry<T>::Type entry{};
    const std::size_t skipped = taking_.skipped();
    bool has_whole_key = true;
    taking_.path.emplace_back(container.size());
    if constexpr (Mapping<T>) {
      Taking::expect_size(2, stored.as_list().size());
      take_child(0, stored[0], entry.first);
      has_whole_key = taking_.skipped() == skipped;
      take_child(1, stored[1], entry.second);
    } else {
      take(stored, entry);
      has_whole_key = taking_.skipped() == skipped;
    }
    taking_.flush();  // It is about to move.
    if (!add_entry(container, std::move(entry)) && has_whole_key) Taking::mismatch("a key is repeated");
    taking_.path.pop_back();
  }

  /// All keys go in before any value is filled, since adding one may move the others.
  template <class T>
  void take_map(const Map& map, T& container) {
    static_assert(!View<typename T::key_type>,
                  "keg: the keys of a map taken from a Value must own their text");
    const auto key_of = [&](const Entry& stored) {
      typename T::key_type key{};
      take_child(stored.key, stored.key.is_int() ? Value(stored.key.number()) : Value(stored.key.text()),
                 key);
      return key;
    };
    T old = std::move(container);
    container.clear();  // NOLINT(bugprone-use-after-move)
    for (const Entry& stored : map) {
      typename KeyedEntry<T>::Type entry{};
      entry.first = key_of(stored);
      if constexpr (std::is_move_assignable_v<typename T::mapped_type>) {
        if (const auto kept = old.find(entry.first); kept != old.end())
          entry.second = std::move(kept->second);
      }
      if (!add_entry(container, std::move(entry))) Taking::mismatch("a key is repeated");
    }
    for (const Entry& stored : map) take_child(stored.key, stored.value, container.at(key_of(stored)));
  }

  template <class T>
  static constexpr std::uint32_t oldest_version() {
    if constexpr (Upgraded<T>) {
      return oldest_version<typename History<T>::Previous>();
    } else {
      return version_of<T>();
    }
  }

  template <class T>
  void take_struct(const Value& value, T& typed, T* fresh) {
    // Looking through a record lets a struct be taken from a Python dataclass or namespace.
    const Map& map = (value.kind() == Value::Kind::kRecord ? value.as_record().value : value).as_map();
    [[maybe_unused]] const std::size_t skipped = taking_.skipped();
    [[maybe_unused]] const auto version = Taking::stored_version(map, oldest_version<T>(), version_of<T>());
    if constexpr (Upgraded<T>) {
      if (version < version_of<T>()) {
        const auto old = std::make_unique<typename History<T>::Previous>();
        take(value, *old, old.get());
        taking_.flush();
        if (taking_.skipped() != skipped) return;
        typed = History<T>::upgrade(std::move(*old));
        return expect_valid(typed);
      }
    }
    take_fields(map, typed, fresh);
    if constexpr (Validated<T>) {
      taking_.flush();
      if (taking_.skipped() == skipped) expect_valid(typed);
    }
  }

  template <class T>
  static constexpr bool holds_struct() {
    if constexpr (tree_kind<T>() == Kind::kArray) {
      return holds_struct<Item<T>>();
    } else {
      return tree_kind<T>() == Kind::kStruct;
    }
  }

  template <class T>
  void take_fields(const Map& map, T& typed, T* fresh) {
    using Members = typename Serializer<T>::List;
    std::array<const Entry*, Members::kCount> found{};
    taking_.find_fields(map, kNameTable<T>, found);
    std::unique_ptr<T> made;
    if constexpr (std::is_default_constructible_v<T>) {
      const bool nests = Members::visit(typed, []<class... F>(F&...) { return (holds_struct<F>() || ...); });
      if (fresh == nullptr && (nests || std::find(found.begin(), found.end(), nullptr) != found.end())) {
        made = std::make_unique<T>();
        fresh = made.get();
      }
    }
    [[maybe_unused]] std::size_t index = 0;
    [[maybe_unused]] const auto one = [&](auto& field, auto& fresh_field) {
      if (const Entry* entry = found[index++]) {
        this->take_child(entry->key, entry->value, field, &fresh_field);
      } else if (&field != &fresh_field) {
        this->reset(field, fresh_field);
      }
    };
    Members::visit(typed, [&](auto&... field) {
      Members::visit(fresh != nullptr ? *fresh : typed,
                     [&](auto&... fresh_field) { (one(field, fresh_field), ...); });
    });
  }

  /// Members that a struct does not list are left alone.
  template <class T>
  static void reset(T& typed, T& fresh) {
    if constexpr (tree_kind<T>() == Kind::kStruct) {
      Serializer<T>::List::visit(typed, [&](auto&... field) {
        Serializer<T>::List::visit(fresh, [&](auto&... fresh_field) { (reset(field, fresh_field), ...); });
      });
    } else if constexpr (kIsArray<T>) {
      for (std::size_t i = 0; i < std::size(typed); ++i) reset(typed[i], fresh[i]);
    } else if constexpr (kIsSpan<T> && !View<T>) {
      if (!typed.empty()) Taking::mismatch("a span has no default, and its field is missing");
    } else if constexpr (std::is_move_assignable_v<T>) {
      typed = std::move(fresh);
    } else {
      decode_into(encode(fresh), typed);
    }
  }

  Taking& taking_;
};

/// Fills an existing value, which may outlive the tree. A Tensor or Value member shares the tree's tensors.
/// After a failure it is valid but unspecified.
template <class T>
void take_into(const Value& value, T& typed, const ReadOptions& options = default_read_options()) {
  Taking taking(Taking::Mode::kConvert, options);
  Taker<false>(taking).run(value, typed, false);
}

}  // namespace keg::serial
