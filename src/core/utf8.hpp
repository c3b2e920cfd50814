#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace keg {

/// `character` is at most 0x10ffff. A surrogate is written like any other, so the text is then not UTF-8.
void append_utf8(std::string& text, unsigned character);

std::string latin1_to_utf8(std::string_view latin1);

/// Fills the start of `latin1`, which is as long as `text`, and returns how much of it. Empty if the text is
/// not UTF-8 or has a character above 0xff.
std::optional<std::size_t> utf8_to_latin1(std::string_view text, std::span<std::byte> latin1);

}  // namespace keg
