#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/reader.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/tensor.hpp"

namespace keg::formats::tfrs {

/// The META section of a record.
struct Meta {
  std::vector<std::pair<std::string, std::string>> fields{};
  std::optional<std::string> name{};
  std::optional<std::string> created_at{};
  bool requires_grad = false;

  friend bool operator==(const Meta&, const Meta&) = default;
};

/// Throws kCorrupt for what TenfloweRS's reader would not accept. `what` names the section in messages.
Meta parse_meta(std::string_view json, const io::Reader& reader, std::string_view what, const Limits& limits);
/// The text that TenfloweRS's writer would give.
std::string to_json(const Meta& meta);

/// Moves the section into a tensor's attributes. `name_is_key` says that the tree holds the name instead.
void to_attributes(Meta meta, bool name_is_key, Attributes& attributes);
/// The inverse. Empty if the record has no section.
std::optional<Meta> from_attributes(const Attributes& attributes, std::optional<std::string> key);

}  // namespace keg::formats::tfrs
