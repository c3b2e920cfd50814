#pragma once

#include <cstddef>
#include <string_view>

#include "tensorkeg/toolchain.hpp"

/// Names from the source. g++ and clang++ spell out a template's arguments in __PRETTY_FUNCTION__, each in
/// its own way, and only the last identifier of an argument is the same in both.
namespace keg::serial {

// The return types are deduced, or g++ would go on to explain them.
template <auto kValue>
constexpr auto value_spelling() {
  return std::string_view(__PRETTY_FUNCTION__, sizeof __PRETTY_FUNCTION__ - 2);
}

template <class T>
constexpr auto type_spelling() {
  return std::string_view(__PRETTY_FUNCTION__, sizeof __PRETTY_FUNCTION__ - 2);
}

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) {
  return c == '_' || c == '$' || is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80) != 0;
}

/// The identifier that ends just before `end`. Empty if there is none, or a number.
constexpr std::string_view identifier_before(const char* end) {
  const char* start = end;
  while (is_letter(start[-1])) --start;
  return start == end || is_digit(*start) ? std::string_view() : std::string_view(start, end - start);
}

/// The name of the member that `kPointer` points at.
template <auto kPointer>
constexpr std::string_view member_name() {
  const std::string_view text = value_spelling<kPointer>();
  const char* end = text.data() + text.size();
  while (!is_letter(end[-1])) --end;
  return identifier_before(end);
}

template <class T>
constexpr bool is_template() {
  return type_spelling<T>().ends_with('>');
}

/// The name of a class or enum, without its scope and template arguments. Empty if it has none.
template <class T>
constexpr std::string_view bare_name() {
  const std::string_view text = type_spelling<T>();
  const char* end = text.data() + text.size();
  for (int depth = 0; depth != 0 || end[-1] == '>';) {
    --end;
    depth += *end == '>' ? 1 : *end == '<' ? -1 : 0;
  }
  return identifier_before(end);
}

}  // namespace keg::serial
