#include "formats/numpy/literal.hpp"

#include <charconv>

#include "core/text.hpp"
#include "core/utf8.hpp"

namespace keg::formats::numpy {
namespace {

constexpr int kMaxDepth = 64;

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  std::optional<Value> parse() {
    std::optional<Value> result = value(0);
    skip_space();
    return rest_.empty() ? std::move(result) : std::nullopt;
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<Value> value(int depth) {
    if (depth > kMaxDepth) return {};
    if (accept("{")) return dict(depth);
    if (accept("[")) return sequence("]", depth);
    if (accept("(")) return sequence(")", depth);
    if (accept("True")) return true;
    if (accept("False")) return false;
    if (accept("'") || accept("u'")) return string('\'');
    if (accept("\"") || accept("u\"")) return string('"');
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (error != std::errc()) return {};
    rest_ = {end, rest_.end()};
    accept("L");  // Python 2
    return number;
  }

  std::optional<Value> dict(int depth) {
    Map map;
    for (bool more = true; !accept("}"); more = accept(",")) {
      const auto key = more ? value(depth + 1) : std::nullopt;
      if (!key || key->kind() != Value::Kind::kString || !accept(":")) return {};
      auto item = value(depth + 1);
      if (!item || !map.insert(key->as_string(), std::move(*item))) return {};
    }
    return map;
  }

  std::optional<Value> sequence(std::string_view close, int depth) {
    List items;
    for (bool more = true; !accept(close); more = accept(",")) {
      auto item = more ? value(depth + 1) : std::nullopt;
      if (!item) return {};
      items.push_back(std::move(*item));
    }
    return close == ")" ? Value::tuple(std::move(items)) : Value(std::move(items));
  }

  // Knows the escapes that `repr` writes.
  std::optional<Value> string(char quote_mark) {
    std::string text;
    while (!rest_.empty()) {
      const char c = next();
      if (c == quote_mark) return text;
      if (c != '\\') {
        text += c;
        continue;
      }
      const char escape = rest_.empty() ? '\0' : next();
      if (const std::size_t at = std::string_view("\\'\"nrt").find(escape); at != std::string_view::npos) {
        text += "\\'\"\n\r\t"[at];
        continue;
      }
      const std::size_t digits = escape == 'x' ? 2 : escape == 'u' ? 4 : escape == 'U' ? 8 : 0;
      std::uint32_t code = 0;
      if (digits == 0 || rest_.size() < digits) return {};
      if (std::from_chars(&rest_[0], &rest_[0] + digits, code, 16).ptr != &rest_[0] + digits) return {};
      if (code > 0x10ffff) return {};
      rest_.remove_prefix(digits);
      append_utf8(text, code);
    }
    return {};
  }

  char next() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Value> parse_literal(std::string_view text) { return Parser(text).parse(); }

std::string to_literal(const Value& value) {
  if (value.kind() == Value::Kind::kInt) return std::to_string(value.as_int());
  std::string text;
  if (value.kind() == Value::Kind::kString) {
    for (const unsigned char c : value.as_string()) {
      if (c < 0x20 || c == 0x7f || c == '\'' || c == '\\') {
        text += fmt::format("\\x{:02x}", c);
      } else {
        text += static_cast<char>(c);
      }
    }
    return "'" + text + "'";
  }
  for (const Value& item : value.as_list()) text += (text.empty() ? "" : ", ") + to_literal(item);
  if (value.kind() == Value::Kind::kList) return "[" + text + "]";
  return "(" + text + (value.as_list().size() == 1 ? ",)" : ")");
}

}  // namespace keg::formats::numpy
