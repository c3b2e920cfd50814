#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeg/error.hpp"
#include "tensorkeg/path.hpp"

namespace keg {

[[noreturn]] void fail_with(Code code, fmt::string_view format, fmt::format_args args);

/// Throws an Error with a formatted message. Pass users' text through `quote` or `printable`.
template <class... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  fail_with(code, format, fmt::make_format_args(args...));
}

/// A name for a message: printable, in double quotes, and shortened if it is very long.
std::string quote(std::string_view text);
/// The quoted, joined path, or "the root".
std::string describe(const Path& path);

bool is_utf8(std::string_view text);

inline std::span<const std::byte> as_bytes(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}
inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace keg
