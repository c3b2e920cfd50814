#include "support/golden.hpp"

#include "core/text.hpp"
#include "io/json.hpp"

namespace keg::test {
namespace {

using io::JsonEvent;

Value value_of(const io::JsonEvent& event) {
  const std::string text(event.text);
  switch (event.kind) {
    case io::JsonEvent::kObject:
      return Map();
    case io::JsonEvent::kArray:
      return List();
    case io::JsonEvent::kString:
      return text;
    case io::JsonEvent::kBool:
      return text == "true";
    case io::JsonEvent::kNumber:
      if (text.find_first_of(".eE") != std::string::npos) return std::stod(text);
      return text.starts_with('-') ? Value(std::stoll(text)) : Value(std::stoull(text));
    default:
      return {};
  }
}

}  // namespace

List manifest_files(const std::string& folder) {
  Bytes text = read_file(golden(folder + "/manifest.json"));
  Value root = List();
  std::vector<Value*> parents{&root};
  std::string key;
  const auto reader = io::memory_reader(folder, {text.data()}, text.size());
  io::parse_json(as_text(text), *reader, "the manifest", Limits{}.max_depth, [&](const io::JsonEvent& event) {
    if (event.kind == io::JsonEvent::kKey) {
      key = event.text;
    } else if (event.kind != io::JsonEvent::kEnd) {
      parents.resize(event.depth + 1);
      Value& parent = *parents.back();
      Value& child = parent.kind() == Value::Kind::kMap ? parent[key] : parent.as_list().emplace_back();
      child = value_of(event);
      parents.push_back(&child);
    }
  });
  return root.at({0, "files"}).as_list();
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
