#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "tensorkeg/serial/cursors.hpp"

/// Types with a fixed set of parts: structs, tuples, optionals and variants.
namespace keg {
namespace serial {

/// The fields of a plain aggregate.
template <class T>
struct AllMembers : Members<std::is_empty_v<T> ? 0 : count_members<T>()> {
  static constexpr std::size_t kCount = std::is_empty_v<T> ? 0 : count_members<T>();
  static constexpr bool kListed = false;
};

template <class B>
struct BaseField {};
template <auto kMember>
inline constexpr bool kIsBaseField = kIsA<std::remove_pointer_t<decltype(kMember)>, BaseField>;

/// The fields that the user has listed.
template <auto... kMembers>
struct ListedMembers {
  static_assert(((std::is_member_object_pointer_v<decltype(kMembers)> || kIsBaseField<kMembers>) && ...),
                "keg: Fields takes pointers to data members, such as &Config::rate, and keg::kBase<Class>");
  static constexpr std::size_t kCount = sizeof...(kMembers);
  static constexpr bool kListed = true;

  template <class T, class Visit>
  KEG_INLINE static constexpr auto visit([[maybe_unused]] T& value, Visit visit) {
    return visit(field_of(value, kMembers)...);
  }

  /// Whether T itself declares one of them, or they are bases that fill it.
  template <class T>
  static constexpr bool belongs_to() {
    return kCount == 0 || (declares<T>(kMembers) || ...) || (base_size(kMembers) + ... + 0) >= sizeof(T);
  }

 private:
  template <class T, class M, class C>
  KEG_INLINE static constexpr auto& field_of(T& value, M C::* member) {
    return value.*member;
  }
  template <class T, class B>
  KEG_INLINE static constexpr auto& field_of(T& value, BaseField<B>* /*base*/) {
    static_assert(std::is_base_of_v<B, T> && !std::is_same_v<B, std::remove_const_t<T>>,
                  "keg: kBase must name a public base of the class");
    return static_cast<std::conditional_t<std::is_const_v<T>, const B, B>&>(value);
  }

  template <class T, class M, class C>
  static constexpr bool declares(M C::* /*member*/) {
    return std::is_same_v<C, T>;
  }
  template <class T>
  static constexpr bool declares(...) {
    return false;
  }
  template <class B>
  static constexpr std::size_t base_size(BaseField<B>* /*base*/) {
    return sizeof(B);
  }
  static constexpr std::size_t base_size(...) { return 0; }
};

struct FieldTypes {
  template <class... F>
  constexpr Types<std::remove_cv_t<F>...> operator()(F&... /*fields*/) const {
    return {};
  }
};

template <class FieldList>
struct Struct {
  static constexpr Kind kKind = Kind::kStruct;
  using List = FieldList;
  static constexpr std::size_t kCount = List::kCount;
  static_assert(kCount <= 255, "keg: a struct can have at most 255 fields");

  /// A reference member, which is a pointer in disguise, rules out the standard layout.
  template <class T>
  static constexpr bool has_plain_fields() {
    if constexpr (List::kListed || !std::is_standard_layout_v<T> || !std::is_trivially_copyable_v<T>) {
      return false;
    } else {
      return []<class... F>(Types<F...>) { return (is_plain<F>() && ...); }(TypesIn<T>{});
    }
  }

  /// Whether T's bytes in memory are the encoding of its fields.
  template <class T, class W>
  static constexpr bool has_image_fields() {
    if constexpr (!has_plain_fields<T>() || Validated<T>) {
      return false;
    } else {
      return []<class... F>(Types<F...>) {
        return (is_image<F, W>() && ...) && (sizeof(F) + ... + 0) == sizeof(T);
      }(TypesIn<T>{});
    }
  }

  template <class Out, class T>
  KEG_INLINE static bool write(Out& out, const T& value) {
    return write_header(out) && write_fields(out, value);
  }

  template <class In, class T>
  KEG_INLINE static bool read(In& in, T& value) {
    std::uint8_t count = kCount;
    return read_header(in, count) && read_fields(in, value, count);
  }

  template <class Out>
  KEG_INLINE static bool write_header([[maybe_unused]] Out& out) {
    if constexpr (Out::Wire::kFieldCounts) return out.image(std::uint8_t{kCount});
    return true;
  }

  template <class In>
  KEG_INLINE static bool read_header([[maybe_unused]] In& in, [[maybe_unused]] std::uint8_t& count) {
    if constexpr (In::Wire::kFieldCounts) {
      if (!in.image(count)) return false;
      if (count > kCount) {
        return in.fail(Code::kMismatch, "expected a struct of at most {} fields, found one of {}", kCount,
                       count);
      }
    }
    return true;
  }

  template <class Out, class T>
  KEG_INLINE static bool write_fields(Out& out, const T& value) {
    if (!validate(out, value, Code::kInvalidArgument)) return false;
    // Not const, so that a bit-field fails to compile instead of being copied to another address.
    T& fields = const_cast<T&>(value);
    if constexpr (has_image_fields<T, typename Out::Wire>()) {
      return out.image(value);
    } else if constexpr (Out::Wire::kPaddedStructs && has_plain_fields<T>()) {
      return with_padding(out, fields, [&](std::size_t size) KEG_INLINE { return out.zeros(size); });
    } else {
      return List::visit(fields, [&](auto&... field) KEG_INLINE { return out(field...); });
    }
  }

  /// Reads the first `count` fields, and gives the others their defaults.
  template <class In, class T>
  KEG_INLINE static bool read_fields(In& in, T& value, [[maybe_unused]] std::size_t count) {
    if constexpr (In::Wire::kFieldCounts) {
      if (!KEG_LIKELY(count == kCount)) {
        return out_of_line(in, [&value, count](In& local) { return read_older(local, value, count); });
      }
    }
    bool done = false;
    if constexpr (has_image_fields<T, typename In::Wire>()) {
      done = in.image(value);
    } else if constexpr (In::Wire::kPaddedStructs && has_plain_fields<T>()) {
      done = with_padding(in, value, [&](std::size_t size) KEG_INLINE { return in.skip(size); });
    } else {
      done = List::visit(value, [&](auto&... field) KEG_INLINE { return in(field...); });
    }
    return done && validate(in, value, Code::kCorrupt);
  }

 private:
  template <class T>
  using TypesIn = decltype(List::visit(std::declval<T&>(), FieldTypes{}));

  /// Passes each field to the cursor, and the size of each gap to `pad`.
  template <class C, class T, class Pad>
  KEG_INLINE static bool with_padding(C& cursor, T& value, Pad pad) {
    const auto* const start = reinterpret_cast<const char*>(&value);
    const char* done = start;
    [[maybe_unused]] const auto one = [&]<class F>(F& field) KEG_INLINE {
      if constexpr (std::is_empty_v<F>) {
        return true;
      } else {
        const auto* at = reinterpret_cast<const char*>(&field);
        return pad(at - std::exchange(done, at + sizeof field)) && cursor(field);
      }
    };
    return List::visit(value, [&](auto&... field) KEG_INLINE { return (one(field) && ...); }) &&
           pad(start + sizeof value - done);
  }

  template <class In, class T>
  static bool read_older(In& in, T& value, std::size_t count) {
    std::size_t index = 0;
    if constexpr (std::is_default_constructible_v<T>) {
      T defaults{};
      List::visit(value, [&](auto&... field) {
        List::visit(defaults,
                    [&](auto&... fresh) { ((index++ < count ? void() : std::swap(field, fresh)), ...); });
      });
      index = 0;
    }
    return List::visit(value, [&](auto&... field) { return ((index++ >= count || in(field)) && ...); }) &&
           validate(in, value, Code::kCorrupt);
  }
};

template <class T>
struct Builtin<T, Kind::kStruct> : Struct<AllMembers<T>> {};

template <class T>
  requires requires { typename T::KegFields; }
struct Builtin<T, Kind::kStruct> : T::KegFields {
  static_assert(T::KegFields::List::template belongs_to<T>(),
                "keg: this class inherits KegFields from its base. Give it a list of its own");
};

template <class T>
struct Builtin<T, Kind::kTuple> {
  static constexpr Kind kKind = Kind::kTuple;

  KEG_INLINE static bool write(auto& out, const T& value) { return each(out, value, Indices{}); }
  KEG_INLINE static bool read(auto& in, T& value) { return each(in, value, Indices{}); }

 private:
  using Indices = std::make_index_sequence<std::tuple_size_v<T>>;

  template <std::size_t... I>
  KEG_INLINE static bool each(auto& cursor, [[maybe_unused]] auto& value, std::index_sequence<I...> /*all*/) {
    return cursor(std::get<I>(value)...);
  }
};

template <class W>
constexpr void expect_choices() {
  static_assert(W::kHasChoices,
                "keg: the Tvm and Plugin encodings have no optional or variant, nor smart pointers");
}

template <class T>
struct Builtin<T, Kind::kOptional> {
  static constexpr Kind kKind = Kind::kOptional;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const T& value) {
    expect_choices<typename Out::Wire>();
    return out(value.has_value()) && (!value.has_value() || out(*value));
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& value) {
    expect_choices<typename In::Wire>();
    bool present = false;
    if (!in(present)) return false;
    if (!present) return value.reset(), true;
    return in(value.has_value() ? *value : value.emplace());
  }
};

/// Makes a variant hold the alternative `index`, which must exist, and returns `use` of it.
template <class V, class Use>
bool with_alternative(V& variant, std::size_t index, Use use) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return (
        (index == I && use(variant.index() == I ? std::get<I>(variant) : variant.template emplace<I>())) ||
        ...);
  }(std::make_index_sequence<std::variant_size_v<V>>{});
}

template <class T>
struct Builtin<T, Kind::kVariant> {
  static constexpr Kind kKind = Kind::kVariant;

  template <class Out>
  static bool write(Out& out, const T& value) {
    expect_choices<typename Out::Wire>();
    if (value.valueless_by_exception()) return out.fail(Code::kInvalidArgument, "the variant holds no value");
    return out.varint(static_cast<std::uint32_t>(value.index())) &&
           std::visit([&](const auto& held) { return out(held); }, value);
  }

  template <class In>
  static bool read(In& in, T& value) {
    expect_choices<typename In::Wire>();
    std::uint32_t index = 0;
    if (!in.varint(index)) return false;
    if (index >= std::variant_size_v<T>) {
      return in.fail(Code::kCorrupt, "expected a variant index below {}, found {}", std::variant_size_v<T>,
                     index);
    }
    return with_alternative(value, index, [&](auto& held) { return in(held); });
  }
};

}  // namespace serial

/// Lists, in order, the members of a type that are serialized. Either name it in the class, where it can list
/// private members, or derive the type's Serializer from it:
///
///     using KegFields = keg::Fields<&Layer::name_, &Layer::weights_>;  // public
///     template <> struct keg::Serializer<Point> : keg::Fields<&Point::x, &Point::y> {};
template <auto... kMembers>
struct Fields : serial::Struct<serial::ListedMembers<kMembers...>> {};

/// In `Fields`, a public base class. It is one field, and keeps its own list, checks and history:
///
///     using KegFields = keg::Fields<keg::kBase<Layer>, &Linear::weights_>;
template <class B>
inline constexpr serial::BaseField<B>* kBase = nullptr;

}  // namespace keg
