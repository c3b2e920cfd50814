#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <utility>

#include "tensorkeg/serial/structs.hpp"

/// The names of a struct's fields. g++ and clang++ spell out a template's arguments in __PRETTY_FUNCTION__,
/// and an argument that points at a member ends with that member's name.
namespace keg::serial {

template <auto kPointer>
constexpr std::string_view spelling() {
  return __PRETTY_FUNCTION__;
}

constexpr std::string_view last_identifier(std::string_view text) {
  const auto is_letter = [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80) != 0;
  };
  text = text.substr(0, text.rfind("; std::"));  // g++ goes on to explain the return type
  while (!is_letter(text.back())) text.remove_suffix(1);
  std::size_t start = text.size();
  while (is_letter(text[start - 1])) --start;
  return text.substr(start);
}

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

template <class T, std::size_t I>
constexpr auto member_address() {
  return AllMembers<T>::visit(unmade<T>.value, []<class... F>(F&... field) {
    return std::get<I>(std::tuple(Address<F>{&field}...));
  });
}

template <class T>
constexpr auto names_in(AllMembers<T> /*list*/) {
  return []<std::size_t... I>(std::index_sequence<I...>) {
    return std::array<std::string_view, sizeof...(I)>{last_identifier(spelling<member_address<T, I>()>())...};
  }(std::make_index_sequence<AllMembers<T>::kCount>{});
}

template <auto... kMembers>
constexpr auto names_in(ListedMembers<kMembers...> /*list*/) {
  return std::array<std::string_view, sizeof...(kMembers)>{last_identifier(spelling<kMembers>())...};
}

template <class T>
inline constexpr auto kFieldNames = names_in(typename Serializer<T>::List{});

}  // namespace keg::serial
