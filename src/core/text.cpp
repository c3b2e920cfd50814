#include "core/text.hpp"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

namespace keg {
namespace {

// The length and value of the character that starts `text`. The length is 0 if it is not valid UTF-8.
std::pair<std::size_t, unsigned> first_character(std::string_view text) {
  rapidjson::MemoryStream in(text.data(), text.size());
  unsigned character = 0;
  const bool valid = rapidjson::UTF8<>::Decode(in, &character);
  return {valid ? in.Tell() : 0, character};
}

// Controls, and the marks that reorder or break a line of text.
bool moves_the_cursor(unsigned c) {
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

void fail_with(Code code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto [length, character] = first_character(text);
    if (length == 0 || (length == 1 && moves_the_cursor(character))) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if (moves_the_cursor(character)) {
      out += fmt::format("\\u{:04x}", character);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return out;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 300;
  return '"' + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...\"" : "\"");
}

std::string describe(const Path& path) { return path.empty() ? "the root" : quote(to_string(path)); }

std::string to_string(const Path& path) {
  std::string name;
  for (const Key& key : path) {
    if (&key != path.data()) name += '.';
    name += key.is_int() ? std::to_string(key.number()) : key.text();
  }
  return name;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = static_cast<unsigned char>(text[0]) < 0x80 ? 1 : first_character(text).first;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

}  // namespace keg
