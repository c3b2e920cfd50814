#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorkeg/serial/names.hpp"

/// A type's description holds all that gives its bytes their meaning, and its fingerprint is the hash of
/// that. Fingerprints are stored, so neither may change. docs/serial.md has the grammar.
namespace keg::serial {

/// Passes the pieces of a description to `Out`. `Open` are the classes that are being described, innermost
/// first.
template <class W, class Out, class... Open>
class Describer {
 public:
  template <class T>
  static constexpr void describe(Out& out) {
    if constexpr (AnyOf<T, Open...>) {
      std::size_t depth = 0;
      static_cast<void>(((++depth, std::is_same_v<T, Open>) || ...));
      out("^"), spell_number(out, depth);
    } else if constexpr (kind_of<T>() == Kind::kStruct || (std::is_class_v<T> && !is_template<T>())) {
      Describer<W, Out, T, Open...>::template describe_kind<T, kind_of<T>()>(out);
    } else {
      describe_kind<T, kind_of<T>()>(out);
    }
  }

  template <class T, Kind kKind>
  static constexpr void describe_kind(Out& out) {
    if constexpr (kKind == Kind::kEnum) {
      spell_scalar<std::underlying_type_t<T>>(out), out("{");
      std::size_t i = 0;
      for (const auto number : kEnumerators<T>.numbers) {
        const auto bits = static_cast<std::uint64_t>(number);
        const bool is_negative = std::is_signed_v<decltype(number)> && bits >> 63 != 0;
        label<T>(out, i++), out(is_negative ? "-" : ""), spell_number(out, is_negative ? 0 - bits : bits);
      }
      out("}");
    } else if constexpr (kKind == Kind::kBitwise && !NarrowFloat<T>) {
      out(kTypeName<T>), out("#"), spell_number(out, sizeof(T));
    } else if constexpr (kKind <= Kind::kBitwise) {
      spell_scalar<T>(out);
    } else if constexpr (kKind == Kind::kString || kKind == Kind::kCString || kKind == Kind::kPath) {
      out("string");
    } else if constexpr (kKind == Kind::kArray) {
      describe<Item<T>>(out), out("["), spell_number(out, array_size<T>()), out("]");
    } else if constexpr (kKind == Kind::kSequence) {
      parts(out, "list", Types<Item<T>>{});
    } else if constexpr (kKind == Kind::kKeyed && Mapping<T>) {
      parts(out, "map", Types<typename T::key_type, typename T::mapped_type>{});
    } else if constexpr (kKind == Kind::kKeyed) {
      parts(out, "set", Types<typename T::key_type>{});
    } else if constexpr (kKind == Kind::kTuple) {
      parts(out, "tuple", static_cast<T*>(nullptr));
    } else if constexpr (kKind == Kind::kOptional) {
      parts(out, "optional", Types<typename T::value_type>{});
    } else if constexpr (kKind == Kind::kOwner) {
      parts(out, "optional", Types<Pointee<T>>{});
    } else if constexpr (kKind == Kind::kDuration) {
      describe<typename T::rep>(out), out("*"), spell_number(out, T::period::num);
      out("/"), spell_number(out, T::period::den);
    } else if constexpr (kKind == Kind::kTimePoint) {
      parts(out, "time_point", Types<typename T::duration>{});
    } else if constexpr (kKind == Kind::kVariant) {
      out("variant"), named_parts<T>(out, static_cast<T*>(nullptr));
    } else if constexpr (kKind == Kind::kStruct) {
      using Fields = decltype(Serializer<T>::List::visit(std::declval<T&>(), FieldTypes{}));
      named_parts<T>(out, static_cast<Fields*>(nullptr));
      if constexpr (W::kPaddedStructs && is_plain<T>()) out("#"), spell_number(out, sizeof(T));
    } else if constexpr (kIsA<T, Raw>) {
      parts(out, "raw", Types<Item<decltype(T::range)>>{});
    } else {
      out("custom "), out(kTypeName<T>);
    }
    if constexpr (version_of<T>() > 1) out("@"), spell_number(out, version_of<T>());
  }

 private:
  template <class T>
  static constexpr std::size_t array_size() {
    if constexpr (std::is_array_v<T>) {
      return std::extent_v<T>;
    } else {
      return std::tuple_size_v<T>;
    }
  }

  /// A part goes by its first name, so that renaming it changes nothing.
  template <class T>
  static constexpr void label(Out& out, std::size_t index) {
    std::string_view name = kNameTable<T>.names[index];
    for (const Renamed& one : kNameTable<T>.renamed) {
      if (one.to != name) continue;
      name = one.from;
      break;
    }
    out(index == 0 ? "" : ","), out(name), out(":");
  }

  template <class... P>
  static constexpr void parts(Out& out, std::string_view name, Types<P...> /*parts*/) {
    out(name), out("<");
    [[maybe_unused]] std::size_t index = 0;
    ((out(index++ == 0 ? "" : ","), describe<std::remove_cvref_t<P>>(out)), ...);
    out(">");
  }
  template <template <class...> class Tuple, class... P>
  static constexpr void parts(Out& out, std::string_view name, Tuple<P...>* /*tuple*/) {
    parts(out, name, Types<P...>{});
  }

  template <class T, template <class...> class Pack, class... P>
  static constexpr void named_parts(Out& out, Pack<P...>* /*parts*/) {
    out("{");
    [[maybe_unused]] std::size_t index = 0;
    ((label<T>(out, index++), describe<std::remove_cv_t<P>>(out)), ...);
    out("}");
  }
};

template <class T, class W, class Out>
constexpr void describe_type(Out& out) {
  out(W::kName), out(" ");
  Describer<W, Out>::template describe<T>(out);
}

/// FNV-1a, of 64 bits.
struct TextHash {
  std::uint64_t hash = 0xcbf29ce484222325;
  constexpr void operator()(std::string_view piece) {
    for (const char c : piece) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
};

template <class T, class W>
constexpr std::uint64_t fingerprint_of() {
  TextHash out;
  describe_type<T, W>(out);
  return out.hash;
}

template <class T, class W>
inline constexpr std::uint64_t kFingerprint = fingerprint_of<T, W>();

}  // namespace keg::serial
