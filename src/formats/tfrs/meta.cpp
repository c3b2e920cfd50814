#include "formats/tfrs/meta.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/text.hpp"
#include "io/json.hpp"

namespace keg::formats::tfrs {
namespace {

constexpr std::string_view kName = "name";
constexpr std::string_view kCreatedAt = "created_at";
// Put before a field whose key would be taken for one of the two above.
constexpr std::string_view kEscape = "fields.";
// A section that says nothing leaves only this trace, so that it can be written again.
constexpr std::string_view kEmptySection = "tfrs:META";

class Parser {
 public:
  Parser(const io::Reader& reader, std::string_view what) : reader_(reader), what_(what) {}

  void take(const io::JsonEvent& event) {
    if (event.kind == io::JsonEvent::kEnd) return;
    if (event.depth == 0 && event.kind != io::JsonEvent::kObject) refuse("it is not a JSON object");
    if (event.kind == io::JsonEvent::kKey) {
      (event.depth == 1 ? member_ : field_) = event.text;
    } else if (event.depth == 1) {
      take_member(event);
    } else if (event.depth == 2 && member_ == "fields") {
      take_field(event);
    }
  }

  Meta finish() {
    for (const char* member : {"fields", "requires_grad"}) {
      if (!seen_.contains(member)) refuse("it lacks " + quote(member));
    }
    return std::move(meta_);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    reader_.fail(Code::kCorrupt, "{}: {}", what_, problem);
  }

  void take_member(const io::JsonEvent& value) {
    if (member_ == "fields") {
      if (value.kind != io::JsonEvent::kObject) refuse("\"fields\" is not an object");
    } else if (member_ == "requires_grad") {
      if (value.kind != io::JsonEvent::kBool) refuse("\"requires_grad\" is not true or false");
      meta_.requires_grad = value.text == "true";
    } else if (member_ != kName && member_ != kCreatedAt) {
      return;
    } else if (value.kind == io::JsonEvent::kString) {
      (member_ == kName ? meta_.name : meta_.created_at) = value.text;
    } else if (value.kind != io::JsonEvent::kNull) {
      refuse(quote(member_) + " is not a string or null");
    }
    if (!seen_.insert(member_).second) refuse("it has " + quote(member_) + " twice");
  }

  // Of fields with one key, the last wins.
  void take_field(const io::JsonEvent& value) {
    if (value.kind != io::JsonEvent::kString) refuse("field " + quote(field_) + " is not a string");
    const auto [place, is_new] = places_.emplace(field_, meta_.fields.size());
    if (is_new) meta_.fields.emplace_back(field_, "");
    meta_.fields[place->second].second = value.text;
  }

  const io::Reader& reader_;
  std::string_view what_;
  Meta meta_;
  std::string member_;
  std::string field_;
  std::set<std::string> seen_;
  std::map<std::string, std::size_t> places_;
};

// RapidJSON's writer would give upper-case hex, where serde_json gives lower-case.
std::string json_string(std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  std::string json = "\"";
  for (const char c : text) {
    if (const std::size_t found = kEscaped.find(c); found != std::string_view::npos) {
      json += {'\\', kLetters[found]};
    } else if (static_cast<unsigned char>(c) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json + '"';
}

bool is_reserved(std::string_view key, bool name_is_key) {
  while (key.starts_with(kEscape)) key.remove_prefix(kEscape.size());
  return key == kCreatedAt || (key == kName && !name_is_key);
}

}  // namespace

Meta parse_meta(std::string_view json, const io::Reader& reader, std::string_view what,
                const Limits& limits) {
  Parser parser(reader, what);
  // The section itself takes two levels.
  io::parse_json(json, reader, what, std::max(limits.max_depth, 2U),
                 [&](const io::JsonEvent& event) { parser.take(event); });
  return parser.finish();
}

std::string to_json(const Meta& meta) {
  std::string fields;
  for (const auto& [key, text] : meta.fields) {
    fields += fmt::format("{}{}:{}", fields.empty() ? "" : ",", json_string(key), json_string(text));
  }
  const auto nullable = [](const std::optional<std::string>& text) {
    return text ? json_string(*text) : "null";
  };
  return fmt::format(R"({{"fields":{{{}}},"name":{},"created_at":{},"requires_grad":{}}})", fields,
                     nullable(meta.name), nullable(meta.created_at), meta.requires_grad);
}

void to_attributes(Meta meta, bool name_is_key, Attributes& attributes) {
  if (meta == Meta{}) attributes.dtype_spelling = kEmptySection;
  attributes.requires_grad = meta.requires_grad;
  if (meta.name && !name_is_key) attributes.metadata.emplace_back(kName, std::move(*meta.name));
  if (meta.created_at) attributes.metadata.emplace_back(kCreatedAt, std::move(*meta.created_at));
  for (auto& field : meta.fields) {
    if (is_reserved(field.first, name_is_key)) field.first.insert(0, kEscape);
    attributes.metadata.push_back(std::move(field));
  }
}

std::optional<Meta> from_attributes(const Attributes& attributes, std::optional<std::string> key) {
  const bool name_is_key = key.has_value();
  Meta meta{.name = std::move(key), .requires_grad = attributes.requires_grad};
  for (const auto& [name, text] : attributes.metadata) {
    if (!is_reserved(name, name_is_key)) {
      meta.fields.emplace_back(name, text);
    } else if (name.starts_with(kEscape)) {
      meta.fields.emplace_back(name.substr(kEscape.size()), text);
    } else {
      (name == kName ? meta.name : meta.created_at) = text;
    }
  }
  if (meta == Meta{} && attributes.dtype_spelling != kEmptySection) return {};
  return meta;
}

}  // namespace keg::formats::tfrs
