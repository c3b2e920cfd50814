#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "io/reader.hpp"

namespace keg::io {

/// One step through a JSON document. Its text is valid only during the call.
struct JsonEvent {
  enum Kind { kObject, kArray, kEnd, kKey, kString, kNumber, kBool, kNull };
  Kind kind;
  /// How many containers lie around it. A container's end has the depth of its start.
  std::uint32_t depth;
  /// A key, a string without its escapes, a number as written, or "true" or "false".
  std::string_view text;
};

/// Visits all of `text`, which must be one JSON value in UTF-8. Throws kCorrupt, or kLimit for nesting past
/// `max_depth`, with the reader's name and `what`.
void parse_json(std::string_view text, const Reader& reader, std::string_view what, std::uint32_t max_depth,
                const std::function<void(const JsonEvent&)>& visit);

}  // namespace keg::io
