#pragma once

#include <string>
#include <string_view>

// The text of URLs and of settings. It needs no library, so that naming a URL loads none.
namespace keg::web {

struct Url {
  /// In lower case. Empty if the text is no URL.
  std::string scheme{};
  /// Each of these is a view of the text, without its marks. `path` has its first slash.
  std::string_view user_info{};
  std::string_view host{};
  std::string_view path{};
  std::string_view query{};
};
Url split_url(std::string_view text);

/// Escapes all but letters, digits, "-._~" and `kept`.
std::string escape(std::string_view text, std::string_view kept = "");
std::string unescape(std::string_view text);

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);

/// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names);
/// Whether a setting says 1, on, yes or true.
bool is_on(std::string_view value);
/// With the home folder for a "~" in front.
std::string expand_home(const std::string& path);
/// Empty if there is no such file.
std::string read_settings(const std::string& path);

}  // namespace keg::web
