#include "core/text.hpp"
#include "support/golden.hpp"

namespace keg::test {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;
const WriteOptions kAsTheOriginal{.format = "tfrs", .checksum = false};

Bytes joined(std::initializer_list<std::string> names) {
  Bytes all;
  for (const std::string& name : names) {
    const Bytes one = read_file(golden("tfrs/" + name + ".tfrs"));
    all.insert(all.end(), one.begin(), one.end());
  }
  return all;
}

Bytes with_meta(std::string_view json) {
  const auto size = static_cast<std::uint32_t>(json.size());
  return from_hex(to_hex(joined({"f32_scalar"})) + "4d455441" + to_hex(std::as_bytes(std::span(&size, 1))) +
                  to_hex(as_bytes(json)));
}

TEST(Tfrs, GoldenFilesMatchTheirManifest) {
  const List files = manifest_files("tfrs");
  EXPECT_EQ(files.size(), 16U);
  for (const Value& file : files) {
    SCOPED_TRACE(file["file"].as_string());
    const auto path = golden("tfrs/" + file["file"].as_string());
    const Value tree = load(path);
    const Value& meta = file["meta"];
    const bool is_named = !meta.is_null() && !meta["name"].is_null();
    const Tensor tensor = (is_named ? tree[meta["name"].as_string()] : tree).as_tensor();
    EXPECT_EQ(tensor, listed_tensor(file));

    Pairs expected;
    if (!meta.is_null()) {
      for (const auto& [key, text] : meta["fields"].as_map())
        expected.emplace_back(key.text(), text.as_string());
      if (!meta["created_at"].is_null()) expected.emplace_back("created_at", meta["created_at"].as_string());
    }
    EXPECT_TRUE(std::ranges::is_permutation(tensor.attributes().metadata, expected));
    EXPECT_EQ(tensor.attributes().requires_grad, !meta.is_null() && meta["requires_grad"].as_bool());
    expect_rewritten(read_file(path), kAsTheOriginal);
    expect_cuts_fail(read_file(path), "tfrs", 64 + tensor.byte_size());
  }
}

TEST(Tfrs, WritesAndChecksTheCrcOfZlib) {
  const Tensor digits = Tensor::borrow(as_bytes("123456789"), {9});
  const Bytes bytes = saved_bytes(Map{{"a", digits}, {"b", digits.clone()}}, {.format = "tfrs"});
  EXPECT_EQ(to_hex(std::span(bytes).subspan(60, 4)), "2639f4cb");
  const Archive damaged = open(patched(bytes, 64, "00"));
  EXPECT_FAILS(damaged.read("a"), Code::kCorrupt, "\"a\"", "crc32");
  EXPECT_EQ(damaged.read("b"), digits);
  EXPECT_EQ(open(bytes).verify().unchecked_tensors, 2U) << "the headers have no checksum";
  EXPECT_EQ(open(joined({"u8_4"})).verify().unchecked_tensors, 1U);
}

TEST(Tfrs, HoldsBoolDevicesAndRankEight) {
  const Device::Type devices[] = {Device::kCpu, Device::kWebGpu, Device::kCuda, Device::kRocm,
                                  Device::kMetal};
  for (int id = 0; id < 5; ++id) {
    const Tensor tensor =
        tensor_of({true, false}, {1, 1, 1, 1, 1, 1, 1, 2}).with_attributes({.saved_on = {devices[id]}});
    const Bytes bytes = saved_bytes(tensor, kAsTheOriginal);
    EXPECT_EQ(bytes, from_hex(fmt::format(
                         "54465253 01000000 0b000000 0{}000000 08000000 01000000 01000000 01000000 01000000"
                         "01000000 01000000 01000000 02000000 0200000000000000 00000000 0100",
                         id)));
    EXPECT_EQ(load(bytes).as_tensor().attributes(), tensor.attributes());
  }
  EXPECT_EQ(load(patched(joined({"u8_4"}), 12, "63")), load(joined({"u8_4"})));
}

TEST(Tfrs, RecordsAreAMapIfAllHaveTheirOwnNameAndOtherwiseAList) {
  const Bytes named = joined({"f32_meta", "i32_meta_fields"});
  EXPECT_EQ(load(named)["idx"].as_tensor().shape(), (Shape{2, 1, 2}));
  expect_rewritten(named, kAsTheOriginal);
  for (const Bytes& bytes :
       {joined({"f32_2x3", "f32_meta", "f64_meta_empty", "f32_empty"}), joined({"f32_meta", "f32_meta"})}) {
    EXPECT_EQ(load(bytes).as_list()[1].as_tensor().attributes().metadata,
              (Pairs{{"name", "weight"}, {"version", "1.0"}}));
    expect_rewritten(bytes, kAsTheOriginal);
  }
  expect_cuts_fail(joined({"f32_scalar", "u8_4"}), "tfrs", 68);
}

TEST(Tfrs, KeepsFieldsThatAreCalledLikeMembers) {
  const Bytes bytes = with_meta(
      R"({"fields":{"name":"a","created_at":"b","fields.name":"\u001f\b"},"name":null,"created_at":"d","requires_grad":false})");
  EXPECT_EQ(load(bytes).as_tensor().attributes().metadata, (Pairs{{"created_at", "d"},
                                                                  {"fields.name", "a"},
                                                                  {"fields.created_at", "b"},
                                                                  {"fields.fields.name", "\x1f\b"}}));
  expect_rewritten(bytes, kAsTheOriginal);
}

TEST(Tfrs, AcceptsTheJsonThatTheOriginalAccepts) {
  const Value tree =
      load(with_meta(R"( {"requires_grad": true, "other": [1, {}], "fields": {"k": "1", "k": "2"}} )"));
  EXPECT_EQ(tree.as_tensor().attributes().metadata, (Pairs{{"k", "2"}}));
}

TEST(Tfrs, RefusesBadMeta) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "not valid JSON"},
      {"{\"name\":\"\xff\"}", "not valid JSON"},
      {"[]", "not a JSON object"},
      {R"({"fields":{}})", "lacks \"requires_grad\""},
      {R"({"fields":{},"fields":{}})", "twice"},
      {R"({"fields":{"k":1}})", "\"k\" is not a string"},
      {R"({"fields":[]})", "not an object"},
      {R"({"name":1})", "not a string or null"},
      {R"({"requires_grad":0})", "true or false"},
      {std::string("{}\0", 3), "NUL"},
  };
  for (const auto& [json, words] : cases) EXPECT_FAILS(load(with_meta(json)), Code::kCorrupt, "META", words);
  EXPECT_FAILS(load(with_meta("{\"other\":" + std::string(1'000'000, '['))), Code::kLimit, "max_depth");
  EXPECT_FAILS(load(patched(with_meta("{}"), 68, "00")), Code::kCorrupt, "record at offset 68");
  EXPECT_FAILS(load(patched(with_meta("{}"), 72, "ffffffff")), Code::kTruncated, "META");
}

TEST(Tfrs, RefusesABadHeader) {
  const Bytes good = joined({"f32_2x3"});
  EXPECT_FAILS(load(patched(good, 4, "02")), Code::kUnsupported, "version 1, found 2");
  EXPECT_FAILS(load(patched(good, 8, "00")), Code::kUnsupported, "dtype id 0");
  EXPECT_FAILS(load(patched(good, 8, "0e")), Code::kUnsupported, "dtype id 14");
  EXPECT_FAILS(load(patched(good, 16, "09")), Code::kCorrupt, "rank");
  EXPECT_FAILS(load(patched(good, 20, "ffffffffffffffff")), Code::kCorrupt, "shape");
  EXPECT_FAILS(load(patched(good, 52, "30")), Code::kCorrupt, "expected 24 bytes");
  EXPECT_FAILS(load(joined({"u8_4", "u8_4", "u8_4"}), {.limits = {.max_entries = 2}}), Code::kLimit,
               "max_entries");
}

TEST(Tfrs, RefusesWhatItCannotHold) {
  const auto save_one = [](const Tensor& tensor) { return saved_bytes(Map{{"w", tensor}}, kAsTheOriginal); };
  EXPECT_FAILS(save_one(Tensor::empty(DType::kC64, {0})), Code::kUnsupported, "\"w\"", "c64");
  EXPECT_FAILS(save_one(Tensor::empty(DType::kU8, Shape(9, 0))), Code::kUnsupported, "8 dimensions");
  EXPECT_FAILS(save_one(Tensor::empty(DType::kU8, {0, std::int64_t{1} << 32})), Code::kUnsupported, "2^32");
  EXPECT_FAILS(save_one(Tensor().with_attributes({.metadata = {{"k", "\xff"}}})), Code::kUnsupported,
               "UTF-8");
  EXPECT_FAILS(saved_bytes(Map(), kAsTheOriginal), Code::kUnsupported, "at least one");
}

TEST(Tfrs, PutsFileMetadataInALoneRecord) {
  const WriteOptions options{.format = "tfrs", .metadata = Map{{"version", "1.0"}}, .checksum = false};
  const Tensor weight = tensor_of<float>({1, 2, 3, 4}, {2, 2}).with_attributes({.requires_grad = true});
  EXPECT_EQ(saved_bytes(Map{{"weight", weight}}, options), joined({"f32_meta"}));
  EXPECT_FAILS(saved_bytes(List{weight, weight}, options), Code::kUnsupported, "metadata");
  EXPECT_FAILS(saved_bytes(weight, {.format = "tfrs", .metadata = Map{{"step", 1}}}), Code::kUnsupported,
               "\"step\"");
}

}  // namespace
}  // namespace keg::test
