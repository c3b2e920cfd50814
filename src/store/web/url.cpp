#include "store/web/url.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/text.hpp"
#include "io/file.hpp"

namespace keg::web {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_among(char c, std::string_view others) {
  return is_letter(c) || (c >= '0' && c <= '9') || others.find(c) != std::string_view::npos;
}

}  // namespace

Url split_url(std::string_view text) {
  constexpr auto kNone = std::string_view::npos;
  // fsspec chains schemes with "::".
  const std::size_t mark = text.find("://");
  if (mark == kNone || !is_letter(text[0]) ||
      !std::ranges::all_of(text.substr(0, mark), [](char c) { return is_among(c, "+-._:"); })) {
    return {};
  }
  Url url{lower_case(text.substr(0, mark))};
  text.remove_prefix(mark + 3);
  const std::string_view authority = text.substr(0, text.find_first_of("/?#"));
  std::size_t at = authority.rfind('@');
  // A password with a slash that was not escaped must not pass for a port and a path.
  if (const std::size_t colon = authority.find(':');
      at == kNone && colon != kNone && authority[0] != '[' &&
      authority.find_first_not_of("0123456789:", colon) != kNone) {
    at = text.find('@');
  }
  if (at != kNone) {
    url.user_info = text.substr(0, at);
    text.remove_prefix(at + 1);
  }
  url.host = text.substr(0, text.find_first_of("/?#"));
  text.remove_prefix(url.host.size());
  const bool is_literal = url.scheme == "s3" || url.scheme == "hf";
  if (url.scheme.starts_with("http")) text = text.substr(0, text.find('#'));
  url.path = text.substr(0, is_literal && text.starts_with('/') ? kNone : text.find('?'));
  url.query = text.substr(std::min(url.path.size() + 1, text.size()));
  return url;
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const bool stays = is_among(c, "-._~") || kept.find(c) != std::string_view::npos;
    escaped += stays ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::string unescape(std::string_view text) {
  std::string plain;
  for (; !text.empty(); text.remove_prefix(1)) {
    unsigned char byte = 0;
    const bool is_escape = text[0] == '%' && text.size() > 2 &&
                           std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    plain += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 2 : 0);
  }
  return plain;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = is_letter(c) ? static_cast<char>(c | 0x20) : c;
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool is_on(std::string_view value) {
  const std::string word = lower_case(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? variable({"HOME"}) + path.substr(1) : path;
}

std::string read_settings(const std::string& path) {
  // /dev/null is the usual way to say that there are none.
  const std::optional<struct stat> status = path.starts_with("/dev/null") ? std::nullopt : io::look_up(path);
  if (!status) return {};
  const io::ReaderPtr file = io::open_file(path);
  return std::string(as_text(file->read(0, file->size())));
}

}  // namespace keg::web
