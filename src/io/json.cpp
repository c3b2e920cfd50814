#include "io/json.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

namespace keg::io {
namespace {

struct Handler : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
  const std::function<void(const JsonEvent&)>& visit;
  std::uint32_t max_depth;
  std::uint32_t depth = 0;

  bool send(JsonEvent::Kind kind, std::string_view text = {}) const {
    visit({kind, depth, text});
    return true;
  }
  bool enter(JsonEvent::Kind kind) { return send(kind) && ++depth <= max_depth; }
  bool leave() {
    --depth;
    return send(JsonEvent::kEnd);
  }

  bool Null() const { return send(JsonEvent::kNull); }
  bool Bool(bool value) const { return send(JsonEvent::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, std::size_t size, bool) const {
    return send(JsonEvent::kNumber, {text, size});
  }
  bool String(const char* text, std::size_t size, bool) const {
    return send(JsonEvent::kString, {text, size});
  }
  bool Key(const char* text, std::size_t size, bool) const { return send(JsonEvent::kKey, {text, size}); }
  bool StartObject() { return enter(JsonEvent::kObject); }
  bool StartArray() { return enter(JsonEvent::kArray); }
  bool EndObject(std::size_t) { return leave(); }
  bool EndArray(std::size_t) { return leave(); }
};

}  // namespace

void parse_json(std::string_view text, const Reader& reader, std::string_view what, std::uint32_t max_depth,
                const std::function<void(const JsonEvent&)>& visit) {
  constexpr unsigned kFlags = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::MemoryStream in(text.data(), text.size());
  Handler handler{{}, visit, max_depth};
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(in, handler);
  if (handler.depth > max_depth) {
    reader.fail(Code::kLimit, "{} is nested more than {} deep (the limit max_depth)", what, max_depth);
  }
  // The parser takes a NUL for the end.
  if (result.IsError() || in.Tell() != text.size()) {
    reader.fail(Code::kCorrupt, "{} is not valid JSON, at its byte {}: {}", what,
                result.IsError() ? result.Offset() : in.Tell(),
                result.IsError() ? rapidjson::GetParseError_En(result.Code()) : "A NUL follows the value.");
  }
}

}  // namespace keg::io
