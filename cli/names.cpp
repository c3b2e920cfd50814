#include "cli/names.hpp"

#include <fmt/core.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

namespace keg::cli {
namespace {

using Kind = Value::Kind;

bool is_sequence(const Value& value) { return value.kind() == Kind::kList || value.kind() == Kind::kTuple; }

template <class Visit>
void for_each_child(const Value& parent, Visit visit) {
  const Value& value = content(parent);
  if (value.kind() == Kind::kMap) {
    for (const auto& [key, child] : value.as_map()) visit(key, child);
  } else if (is_sequence(value)) {
    for (std::size_t i = 0; i < value.as_list().size(); ++i) visit(Key(i), value.as_list()[i]);
  }
}

std::string key_text(const Key& key) { return key.is_int() ? std::to_string(key.number()) : key.text(); }

// "007" and "+7" are strings, since no integer is printed so.
Key bare_key(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? Key(number) : Key(text);
}

// Whether a key can be seen in a table, and typed, as it is.
bool is_plain(const Key& key) {
  const std::string& text = key.text();
  return key.is_int() || (!text.empty() && text.front() != ' ' && text.back() != ' ' &&
                          text.find('"') == std::string::npos && printable(text) == text);
}

// Undoes one of `printable`'s escapes, of which the backslash has been taken.
bool take_escape(std::string_view& text, std::string& out) {
  if (text.empty()) return false;
  const char letter = text[0];
  const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 0;
  if (text.size() <= digits) return false;
  unsigned number = static_cast<unsigned char>(letter);
  const char* end = text.data() + 1 + digits;
  if (digits != 0 && std::from_chars(text.data() + 1, end, number, 16).ptr != end) return false;
  text.remove_prefix(1 + digits);
  if (letter != 'u') {
    out += static_cast<char>(number);
    return true;
  }
  rapidjson::StringBuffer character;
  rapidjson::UTF8<>::Encode(character, number);
  out.append(character.GetString(), character.GetSize());
  return true;
}

std::optional<Key> take_key(std::string_view& text) {
  if (!text.starts_with('"')) {
    const std::string_view bare = text.substr(0, text.find('.'));
    text.remove_prefix(bare.size());
    return bare.empty() ? std::nullopt : std::optional(bare_key(bare));
  }
  std::string key;
  for (text.remove_prefix(1); !text.empty();) {
    const char c = text[0];
    text.remove_prefix(1);
    if (c == '"') return Key(std::move(key));
    if (c != '\\') {
      key += c;
    } else if (!take_escape(text, key)) {
      break;
    }
  }
  return std::nullopt;
}

std::optional<Path> parse_exact_name(std::string_view text) {
  Path path;
  if (text.empty() || text == ".") return path;
  while (std::optional<Key> key = take_key(text)) {
    path.push_back(std::move(*key));
    if (text.empty()) return path;
    if (text[0] != '.') break;
    text.remove_prefix(1);
  }
  return std::nullopt;
}

void find_joined(const Value& value, std::string_view name, Path& path, std::vector<Path>& found) {
  for_each_child(value, [&](const Key& key, const Value& child) {
    const std::string text = key_text(key);
    if (!name.starts_with(text)) return;
    path.push_back(key);
    if (name.size() == text.size()) {
      found.push_back(path);
    } else if (name[text.size()] == '.') {
      find_joined(child, name.substr(text.size() + 1), path, found);
    }
    path.pop_back();
  });
}

class ItemCollector {
 public:
  ItemCollector(const Value& root, const Path& under) : root_(root), under_(under) {}

  std::vector<Item> collect() {
    visit(root_);
    for (Item& item : items_) {
      if (item.path.empty() || uses_[item.name] > 1 || !std::ranges::all_of(item.path, is_plain) ||
          item.name == "." || is_shadowed(item)) {
        item.name = exact_name(item.path);
      }
    }
    return std::move(items_);
  }

 private:
  void visit(const Value& value) {
    const bool item = is_item(value);
    std::string joined = to_string(path_);
    ++uses_[joined];
    if (item &&
        std::mismatch(under_.begin(), under_.end(), path_.begin(), path_.end()).first == under_.end()) {
      items_.push_back({path_, std::move(joined), &value});
    }
    if (item) return;
    for_each_child(value, [&](const Key& key, const Value& child) {
      path_.push_back(key);
      visit(child);
      path_.pop_back();
    });
  }

  // Whether the joined name, read as an exact one, leads into a list of scalars.
  [[nodiscard]] bool is_shadowed(const Item& item) const {
    const std::size_t last = item.name.rfind('.');
    if (last == std::string::npos || !bare_key(std::string_view(item.name).substr(last + 1)).is_int()) {
      return false;
    }
    const std::optional<Path> path = parse_exact_name(item.name);
    return path && *path != item.path && root_.find(*path) != nullptr;
  }

  const Value& root_;
  const Path& under_;
  Path path_;
  std::unordered_map<std::string, std::size_t> uses_;
  std::vector<Item> items_;
};

}  // namespace

const Value& content(const Value& value) {
  return value.kind() == Kind::kRecord ? content(value.as_record().value) : value;
}

bool is_meta_tensor(const Value& value) {
  if (value.kind() != Kind::kRecord) return false;
  const auto& [type, contents, extra] = value.as_record();
  if (type != "torch._utils._rebuild_meta_tensor_no_storage") return is_meta_tensor(contents);
  return contents.kind() == Kind::kTuple && contents.as_list().size() == 4 &&
         std::ranges::none_of(contents.as_list(), &Value::is_tensor);
}

std::string quoted(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return '"' + printable(escaped) + '"';
}

std::string exact_name(const Path& path) {
  if (path.empty()) return ".";
  std::string name;
  for (const Key& key : path) {
    if (!name.empty()) name += '.';
    const bool bare = key.is_int() || (is_plain(key) && key.text().find('.') == std::string::npos &&
                                       !bare_key(key.text()).is_int());
    name += bare ? key_text(key) : cli::quoted(key.text());
  }
  return name;
}

const Tensor* Item::tensor() const {
  const Value& inside = content(*value);
  return inside.is_tensor() ? &inside.as_tensor() : nullptr;
}

bool is_item(const Value& value) {
  if (is_meta_tensor(value)) return true;
  const Value& inside = content(value);
  if (inside.kind() == Kind::kMap) return inside.as_map().empty();
  return !is_sequence(inside) || std::ranges::all_of(inside.as_list(), [](const Value& child) {
    const Value& scalar = content(child);
    return !scalar.is_tensor() && !is_sequence(scalar) && scalar.kind() != Kind::kMap;
  });
}

std::vector<Item> items_of(const Value& tree, const Path& under) {
  if (tree.kind() == Kind::kMap && tree.as_map().empty()) return {};  // An empty file, not one empty value.
  return ItemCollector(tree, under).collect();
}

std::optional<Path> find_path(const Archive& archive, std::string_view name) {
  if (std::optional<Path> path = parse_exact_name(name); path && archive.contains(*path)) return path;
  Path path;
  std::vector<Path> found;
  find_joined(archive.tree(), name, path, found);
  if (found.size() > 1) {
    throw Error(Code::kInvalidArgument, fmt::format("{} is ambiguous: write '{}' or '{}'", printable(name),
                                                    exact_name(found[0]), exact_name(found[1])));
  }
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

void fail_to_find(const Archive& archive, std::string_view file, std::string_view name) {
  std::string similar;
  int room = 3;
  for (const Item& item : items_of(archive.tree())) {
    if (item.name.find(name.substr(0, name.find('['))) == std::string::npos) continue;
    similar += (similar.empty() ? "" : ", ") + item.name;
    if (--room == 0) break;
  }
  throw Error(Code::kNotFound,
              fmt::format("{}: nothing is called {}; {}{}", file, printable(name),
                          similar.empty() ? "keg ls lists the names" : "there is ", similar));
}

}  // namespace keg::cli
