#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeg/abi.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// A map key or a position in a list: a string or an integer. `25` and `"25"` differ.
class Key {
 public:
  Key(std::string text) noexcept : text_(std::move(text)) {}
  Key(std::string_view text) : text_(text) {}
  Key(const char* text) : text_(text) {}
  template <std::integral T>
  Key(T number) noexcept : number_(static_cast<std::int64_t>(number)), is_int_(true) {}

  [[nodiscard]] bool is_int() const noexcept { return is_int_; }
  /// The integer, or 0 for a string.
  [[nodiscard]] std::int64_t number() const noexcept { return number_; }
  /// The string, or "" for an integer.
  [[nodiscard]] const std::string& text() const& noexcept { return text_; }
  [[nodiscard]] std::string text() && { return std::move(text_); }

  friend bool operator==(const Key&, const Key&) = default;

 private:
  std::string text_;
  std::int64_t number_ = 0;
  bool is_int_ = false;
};

/// The keys that lead from the root of a tree to a value: `{"model", "layers", 3}`. A lone string is one key,
/// whatever dots or slashes it holds. The empty path is the root. A record adds no key.
class Path : public std::vector<Key> {
 public:
  Path() = default;
  Path(std::initializer_list<Key> keys) : std::vector<Key>(keys) {}
  template <std::convertible_to<Key> T>
  Path(T key) {
    emplace_back(std::move(key));
  }
};

/// The keys joined with ".": the name that the path gets in a flat format. Two paths can give one name.
[[nodiscard]] std::string to_string(const Path& path);

}  // namespace keg
#pragma GCC visibility pop
