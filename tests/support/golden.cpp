#include "support/golden.hpp"

#include <rapidjson/document.h>

#include "core/text.hpp"

namespace keg::test {
namespace {

Value tree_of(const rapidjson::Value& json) {
  if (json.IsObject()) {
    Map map;
    for (const auto& [key, value] : json.GetObject()) map.insert(key.GetString(), tree_of(value));
    return map;
  }
  if (json.IsArray()) {
    List list;
    for (const auto& item : json.GetArray()) list.push_back(tree_of(item));
    return list;
  }
  if (json.IsString()) return std::string(json.GetString(), json.GetStringLength());
  if (json.IsBool()) return json.GetBool();
  if (json.IsInt64()) return json.GetInt64();
  if (json.IsUint64()) return json.GetUint64();
  return json.IsNumber() ? Value(json.GetDouble()) : Value();
}

}  // namespace

List manifest_files(const std::string& folder) {
  const Bytes text = read_file(golden(folder + "/manifest.json"));
  rapidjson::Document json;
  json.Parse(as_text(text).data(), text.size());
  return tree_of(json).at("files").as_list();
}

Tensor listed_tensor(const Value& entry) {
  Shape shape;
  for (const Value& size : entry["shape"].as_list()) shape.push_back(size.as_int());
  const Bytes data = from_hex(entry["data_hex"].as_string());
  return Tensor::borrow(std::span(data), DType::from_name(entry["dtype"].as_string()).value(), shape).clone();
}

Bytes saved_bytes(const Value& tree, const WriteOptions& options) {
  Bytes bytes;
  save(bytes, tree, options);
  return bytes;
}

Bytes patched(Bytes bytes, std::size_t offset, std::string_view hex) {
  for (const std::byte byte : from_hex(hex)) bytes.at(offset++) = byte;
  return bytes;
}

void expect_rewritten(const Bytes& bytes, const WriteOptions& options) {
  const Archive archive = open(bytes);
  EXPECT_EQ(archive.format(), options.format);
  EXPECT_EQ(to_hex(saved_bytes(archive.tree(), options)), to_hex(bytes));
  EXPECT_EQ(to_hex(saved_bytes(load(saved_bytes(archive.tree(), {})), options)), to_hex(bytes));
}

void expect_cuts_fail(const Bytes& bytes, const std::string& format, std::size_t whole_size) {
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    SCOPED_TRACE(size);
    const Bytes cut(bytes.data(), bytes.data() + size);
    if (size == whole_size) {
      EXPECT_NO_THROW(static_cast<void>(load(cut)));
    } else {
      EXPECT_THROW(static_cast<void>(load(cut)), Error);
      if (size != 0) {
        EXPECT_FAILS(load(cut, {.format = format}), Code::kTruncated, "<memory>");
      }
    }
  }
}

}  // namespace keg::test
