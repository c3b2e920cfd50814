#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "tensorkeg/serial/maps.hpp"
#include "tensorkeg/serial/scalars.hpp"
#include "tensorkeg/serial/sequences.hpp"
#include "tensorkeg/serial/spelling.hpp"
#include "tensorkeg/serial/traits.hpp"
#include "tensorkeg/serial/wrappers.hpp"

/// The names under which fields, enumerators and the alternatives of variants are stored.
namespace keg::serial {

// Types

constexpr void spell_number(auto& out, std::uint64_t number) {
  if (number >= 10) spell_number(out, number / 10);
  out(std::string_view(&"0123456789"[number % 10], 1));
}

template <class T>
constexpr void spell_type(auto& out);

template <class... T>
constexpr void spell_template(auto& out, std::string_view name) {
  out(name), out("<");
  [[maybe_unused]] std::size_t index = 0;
  ((out(index++ == 0 ? "" : ","), spell_type<std::remove_cv_t<T>>(out)), ...);
  out(">");
}

template <class T>
struct ClassName {
  static constexpr void spell(auto& out) { out(bare_name<T>()); }
};
template <template <class...> class Template, class... Arguments>
struct ClassName<Template<Arguments...>> {
  static constexpr void spell(auto& out) {
    spell_template<Arguments...>(out, bare_name<Template<Arguments...>>());
  }
};

template <class T, class... Others>
concept AnyOf = (std::same_as<T, Others> || ...);

template <class T>
constexpr void spell_scalar(auto& out) {
  if constexpr (AnyOf<T, bool, char, std::byte>) {
    out(std::same_as<T, bool> ? "bool" : std::same_as<T, char> ? "char" : "byte");
  } else if constexpr (NarrowFloat<T>) {
    using Id = decltype(T::kDType);
    out(T::kDType == Id::kF16 ? "f16" : T::kDType == Id::kBF16 ? "bf16" : "f8_");
    if (sizeof(T) == 1) spell_number(out, T::kDType);
  } else {
    if constexpr (AnyOf<T, char8_t, char16_t, char32_t, wchar_t>) {
      out("char");
    } else if constexpr (Integer<T>) {
      out(kIsSigned<T> ? "i" : "u");
    } else {
      out(Float<T> ? "f" : "c");
    }
    spell_number(out, 8 * sizeof(T));
  }
}

template <class T, Kind kKind>
constexpr void spell_kind(auto& out) {
  if constexpr (kKind <= Kind::kBitwise && kKind != Kind::kEnum) {
    spell_scalar<T>(out);
  } else if constexpr (kKind == Kind::kString || kKind == Kind::kCString) {
    out("string");
  } else if constexpr (std::is_class_v<T> && !is_template<T>()) {
    out(bare_name<T>());
  } else if constexpr (kKind == Kind::kArray || kKind == Kind::kSequence) {
    spell_template<Item<T>>(out, "list");
  } else if constexpr (kKind == Kind::kKeyed && Mapping<T>) {
    spell_template<typename T::key_type, typename T::mapped_type>(out, "map");
  } else if constexpr (kKind == Kind::kKeyed) {
    spell_template<typename T::key_type>(out, "set");
  } else if constexpr (kKind == Kind::kOwner) {
    spell_template<Pointee<T>>(out, "optional");
  } else if constexpr (kKind == Kind::kDuration || kKind == Kind::kTimePoint) {
    out(kKind == Kind::kDuration ? "duration" : "time_point");
  } else {
    ClassName<T>::spell(out);
  }
}

/// Passes the pieces of T's name to `out`. It does not depend on the compiler or the standard library.
template <class T>
constexpr void spell_type(auto& out) {
  if constexpr (requires { Names<T>::kName; }) {
    out(Names<T>::kName);
  } else if constexpr (std::is_object_v<T> && requires { sizeof(T); }) {
    if constexpr (builtin_kind<T>() != Kind::kPointer) spell_kind<T, builtin_kind<T>()>(out);
  } else if constexpr (std::is_class_v<T>) {
    ClassName<T>::spell(out);
  }
}

template <class T>
constexpr std::size_t type_name_size() {
  std::size_t size = 0;
  auto count = [&size](std::string_view piece) { size += piece.size(); };
  spell_type<T>(count);
  return size;
}

template <class T>
constexpr auto type_name_letters() {
  std::array<char, type_name_size<T>() + 1> letters{};
  std::size_t size = 0;
  auto append = [&](std::string_view piece) {
    for (const char c : piece) letters[size++] = c;
  };
  spell_type<T>(append);
  return letters;
}

template <class T>
inline constexpr auto kTypeLetters = type_name_letters<T>();
template <class T>
inline constexpr std::string_view kTypeName{kTypeLetters<T>.data(), kTypeLetters<T>.size() - 1};

constexpr std::size_t count_of(std::span<const std::string_view> names, std::string_view name) {
  std::size_t count = 0;
  for (const std::string_view other : names) count += other == name ? 1 : 0;
  return count;
}

/// Whether each rename leads from a name that is no longer in use, and only once, to one that is.
constexpr bool renames_fit(std::span<const Renamed> renamed, std::span<const std::string_view> names) {
  for (const Renamed& one : renamed) {
    if (count_of(names, one.from) != 0 || count_of(names, one.to) != 1) return false;
    for (const Renamed& other : renamed) {
      if (&other != &one && other.from == one.from) return false;
    }
  }
  return true;
}

// Variants

template <class... T>
constexpr auto alternative_names(std::variant<T...>* /*variant*/) {
  const std::array<std::string_view, sizeof...(T)> all{kTypeName<std::remove_cv_t<T>>...};
  auto names = all;
  for (std::string_view& name : names) {
    if (count_of(all, name) > 1) name = {};
  }
  return names;
}

/// Empty for alternatives that have no name, or share one.
template <class V>
inline constexpr auto kAlternativeNames = alternative_names(static_cast<V*>(nullptr));

// Enums

inline constexpr int kLeastNamed = -128;
inline constexpr int kGreatestNamed = 255;

/// Not a cast, which is no constant for a number outside the range of a C-style enum.
template <class E, int kNumber>
constexpr std::string_view enumerator_name() {
  const std::string_view text =
      value_spelling<__builtin_bit_cast(E, static_cast<std::underlying_type_t<E>>(kNumber))>();
  return identifier_before(text.data() + text.size());
}

template <class E, std::size_t N>
struct Enumerators {
  std::array<std::underlying_type_t<E>, N> numbers{};
  std::array<std::string_view, N> names{};
};

template <class E>
class EnumScan {
  using Number = std::underlying_type_t<E>;
  using Range = std::numeric_limits<Number>;
  static constexpr int kLeast = Range::is_signed ? kLeastNamed : 0;
  static constexpr int kGreatest = Range::digits < 8 ? static_cast<int>(Range::max()) : kGreatestNamed;

  template <int... I>
  static constexpr auto scan(std::integer_sequence<int, I...> /*all*/) {
    // Looking inside makes clang++ instantiate an enum that is a member of a template.
    static_assert(!requires { E::keg_no_such_enumerator; });
    return std::array<std::string_view, sizeof...(I)>{enumerator_name<E, kLeast + I>()...};
  }

  static constexpr std::span<const Named<E>> listed() {
    if constexpr (requires { Names<E>::kValues; }) return Names<E>::kValues;
    return {};
  }

  static constexpr void each(auto use) {
    for (const auto& [value, name] : listed()) use(static_cast<Number>(value), name);
    constexpr auto kFound = scan(std::make_integer_sequence<int, kGreatest - kLeast + 1>{});
    int number = kLeast;
    for (const std::string_view& name : kFound) {
      bool is_new = !name.empty();
      if (is_new) {
        for (const Named<E>& one : listed())
          is_new &= static_cast<Number>(one.value) != static_cast<Number>(number);
      }
      if (is_new) use(static_cast<Number>(number), name);
      ++number;
    }
  }

 public:
  static constexpr std::size_t count() {
    std::size_t count = 0;
    each([&count](Number /*number*/, std::string_view /*name*/) { ++count; });
    return count;
  }

  template <std::size_t N>
  static constexpr Enumerators<E, N> gather() {
    Enumerators<E, N> all;
    std::size_t index = 0;
    each([&](Number number, std::string_view name) {
      std::size_t at = index++;
      for (; at > 0 && all.numbers[at - 1] > number; --at) {
        all.numbers[at] = all.numbers[at - 1];
        all.names[at] = all.names[at - 1];
      }
      all.numbers[at] = number;
      all.names[at] = name;
    });
    return all;
  }
};

/// In ascending order. Of those that the trait lists for one number, the first is written.
template <class E>
inline constexpr auto kEnumerators = EnumScan<E>::template gather<EnumScan<E>::count()>();

// Fields

/// Gives the members of a T constant addresses, without constructing one.
template <class T>
union Unmade {
  constexpr Unmade() : nothing() {}
  constexpr ~Unmade() {}
  char nothing;
  T value;
};
template <class T>
inline Unmade<T> unmade;

/// clang++ takes the address of a member as a template argument only inside a struct.
template <class T>
struct Address {
  const T* pointer;
};

template <std::size_t I>
struct PickAddress {
  template <class... F>
  constexpr auto operator()(F&... field) const {
    return std::get<I>(std::tuple<Address<F>...>(Address<F>{&field}...));
  }
};

template <class T, std::size_t... I>
constexpr auto member_names(std::index_sequence<I...> /*all*/) {
  return std::array<std::string_view, sizeof...(I)>{
      member_name<AllMembers<T>::visit(unmade<T>.value, PickAddress<I>{})>()...};
}

template <class T>
constexpr auto names_in(AllMembers<T> /*list*/) {
  return member_names<T>(std::make_index_sequence<AllMembers<T>::kCount>{});
}

template <auto kMember, class B>
constexpr std::string_view listed_name(BaseField<B>* /*base*/) {
  return kTypeName<B>;
}
template <auto kMember, class M, class C>
constexpr std::string_view listed_name(M C::* /*member*/) {
  return member_name<kMember>();
}

template <auto... kMembers>
constexpr auto names_in(ListedMembers<kMembers...> /*list*/) {
  return std::array<std::string_view, sizeof...(kMembers)>{listed_name<kMembers>(kMembers)...};
}

template <class T>
inline constexpr auto kFieldNames = names_in(typename Serializer<T>::List{});

// All three

/// The key under which a tree holds a struct's version, if that is above 1.
inline constexpr std::string_view kVersionKey = "__version__";

/// What a reader needs to find a struct's fields, an enum's values or a variant's alternatives.
struct NameTable {
  std::span<const std::string_view> names;
  std::span<const Renamed> renamed;
  std::span<const std::string_view> retired;
  std::span<const std::string_view> required;

  [[nodiscard]] constexpr bool are_distinct() const {
    for (const std::string_view name : names) {
      if (name == kVersionKey || (!name.empty() && count_of(names, name) != 1)) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr bool lists_fit() const {
    for (const std::string_view name : required) {
      if (count_of(names, name) == 0) return false;
    }
    for (const std::string_view name : retired) {
      if (count_of(names, name) != 0) return false;
      for (const Renamed& one : renamed) {
        if (one.from == name) return false;
      }
    }
    return true;
  }
};

template <class T>
constexpr std::span<const std::string_view> names_of() {
  if constexpr (std::is_enum_v<T>) {
    return kEnumerators<T>.names;
  } else if constexpr (kind_of<T>() == Kind::kVariant) {
    return kAlternativeNames<T>;
  } else {
    return kFieldNames<T>;
  }
}

// nvcc parses a file and then gives it to the host's compiler. Only the second can name an aggregate's
// members, so only the second checks them. The first is known by how it spells an `auto` parameter.
inline constexpr bool kCannotCheck = value_spelling<0>().ends_with("[with int kValue = 0");

template <class T>
constexpr NameTable checked_table() {
  constexpr NameTable kTable{names_of<T>(), renamed_in<T>(), retired_in<T>(), required_in<T>()};
  static_assert(kCannotCheck || kTable.are_distinct(), "keg: two fields or enumerators have the same name");
  static_assert(kCannotCheck || renames_fit(kTable.renamed, kTable.names),
                "keg: each of kRenamed must lead from a name that is gone to one that the type has");
  static_assert(kCannotCheck || kTable.lists_fit(),
                "keg: kRequired must name fields of the struct, and kRetired names that are gone for good");
  expect_sound_versions<T>();
  return kTable;
}

template <class T>
inline constexpr NameTable kNameTable = checked_table<T>();

}  // namespace keg::serial
