#include "core/utf8.hpp"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>

namespace keg {
namespace {

// RapidJSON's concept of an output stream, over memory that is known to be large enough.
struct Characters {
  using Ch = char;
  char* next;

  void Put(char c) { *next++ = c; }
};

}  // namespace

void append_utf8(std::string& text, unsigned character) {
  char bytes[4];
  Characters out{bytes};
  rapidjson::UTF8<>::Encode(out, character);
  text.append(bytes, out.next);
}

// A pickle holds whole bytes objects in this way, and GCC would not inline RapidJSON's call for each byte.
[[gnu::flatten]] std::string latin1_to_utf8(std::string_view latin1) {
  std::string text(latin1.size() + std::ranges::count_if(latin1, [](unsigned char c) { return c >= 0x80; }),
                   0);
  Characters out{text.data()};
  for (const unsigned char character : latin1) rapidjson::UTF8<>::Encode(out, character);
  return text;
}

[[gnu::flatten]] std::optional<std::size_t> utf8_to_latin1(std::string_view text,
                                                           std::span<std::byte> latin1) {
  rapidjson::MemoryStream in(text.data(), text.size());
  std::size_t size = 0;
  for (unsigned character = 0; in.Tell() < text.size(); latin1[size++] = static_cast<std::byte>(character)) {
    if (!rapidjson::UTF8<>::Decode(in, &character) || character > 0xff) return std::nullopt;
  }
  return size;
}

}  // namespace keg
