// Headers as other writers make them, sound and not. The stock library is met in the Python tests.
#include "archive/samples.hpp"
#include "core/text.hpp"

namespace keg::test {
namespace {

const WriteOptions kAsSafetensors{.format = "safetensors"};

Bytes file_of(std::string_view header, std::string_view data_hex = "") {
  const std::uint64_t length = header.size();
  return from_hex(to_hex(std::as_bytes(std::span(&length, 1))) + to_hex(as_bytes(header)) +
                  std::string(data_hex));
}

TEST(Safetensors, LoadsDataThatStartsAtAnOddOffset) {
  TempDir folder;
  const std::string header = R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}} )";
  ASSERT_EQ(header.size() % 2, 1);
  write_file(folder / "f", file_of(header, "0000803f 00000040"));
  for (const bool mmap : {false, true}) {
    const Tensor w = load(folder / "f", {.mmap = mmap})["w"].as_tensor();
    EXPECT_EQ(w.values<float>()[1], 2);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(w.data()) % 64, 0);
  }
  EXPECT_EQ(open(folder / "f").verify().unchecked_tensors, 1);
}

TEST(Safetensors, TakesAnyJsonThatMeansTheSame) {
  const Value want = Map{{"é\n", tensor_of<std::uint8_t>({7}, {})}};
  for (
      const char* header : {
          " \r\n{ \"\\u00e9\\n\" : { \"shape\" : [ ] ,\t\"data_offsets\" : [0, 1], \"dtype\" : \"U8\" } }\n",
          R"({"é\n":{"extra":{"shape":[[1.5]]},"dtype":"U8","shape":[],"data_offsets":[0,1]},"__metadata__":null})",
      }) {
    EXPECT_EQ(load(file_of(header, "07")), want) << header;
  }
}

TEST(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::string a = R"("a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  const struct {
    std::string header;
    Code code;
    const char* words;
  } cases[] = {
      {"{" + a + "," + a + "}", Code::kCorrupt, "\"a\" appears twice"},
      {"{" + a + R"(,"\u0061":{"dtype":"U8","shape":[0],"data_offsets":[2,2]}})", Code::kCorrupt,
       "\"a\" appears twice"},
      {"{" + a + R"(,"b":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", Code::kCorrupt, "overlap"},
      {R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", Code::kCorrupt, "gaps"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}})", Code::kCorrupt, "takes 8 bytes"},
      {R"({"a":{"dtype":"F128","shape":[2],"data_offsets":[0,2]}})", Code::kUnsupported, "F128"},
      {R"({"a":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", Code::kCorrupt, "whole numbers"},
      {R"({"a":{"dtype":"U8","shape":[2.0],"data_offsets":[0,2]}})", Code::kCorrupt, "whole numbers"},
      {R"({"a":{"dtype":"U8","shape":2,"data_offsets":[0,2]}})", Code::kCorrupt, "whole numbers"},
      {R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", Code::kCorrupt,
       "shape"},
      {R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[2]}})", Code::kCorrupt, "two numbers"},
      {R"({"a":{"dtype":"U8","dtype":"I8","shape":[2],"data_offsets":[0,2]}})", Code::kCorrupt,
       "\"dtype\" appears twice"},
      {R"({"a":{"dtype":"U8","shape":[2]}})", Code::kCorrupt, "lacks"},
      {R"({"a":{"dtype":"U8","shape":[9000000000],"data_offsets":[0,9000000000]}})", Code::kTruncated,
       "expected 9000000"},
      {R"({"a":[]})", Code::kCorrupt, "not a JSON object"},
      {R"({"__metadata__":{"step":3},)" + a + "}", Code::kCorrupt, "\"step\" is not a string"},
      {R"({"__metadata__":{"k":"1","k":"2"},)" + a + "}", Code::kCorrupt, "\"k\" appears twice"},
      {"{" + a + "}x", Code::kCorrupt, "not valid JSON"},
      {"{" + a + std::string("}\0x", 3), Code::kCorrupt, "not valid JSON"},
      {"{\"\xff\":{}}", Code::kCorrupt, "not valid JSON"},
      {R"({"a":{"x":)" + std::string(100000, '['), Code::kLimit, "nested"},
  };
  for (const auto& c : cases)
    EXPECT_FAILS(load(file_of(c.header, "0102")), c.code, c.words) << c.header.substr(0, 99);
}

TEST(Safetensors, StartsDataOnAPageAndHidesItsNote) {
  const Value tree =
      Map{{"byte", tensor_of<std::uint8_t>({1}, {1})}, {"wide \"\x01", tensor_of<double>({2}, {1})}};
  for (const Value& metadata : {Value(), Value(Map{{"format", "np"}, {"\\", "\n"}})}) {
    for (const bool checksum : {true, false}) {
      const Bytes bytes = saved(tree, {.format = "safetensors", .metadata = metadata, .checksum = checksum});
      EXPECT_EQ(to_hex(std::span(bytes).subspan(4096)), "000000000000004001");
      const Archive file = open(bytes);
      EXPECT_EQ(file.metadata(), metadata);
      EXPECT_EQ(read(file.tree()), tree);
      EXPECT_EQ(file.verify().unchecked_tensors, checksum ? 0 : 2);
    }
  }
}

TEST(Safetensors, AFlippedBitNeverGivesWrongTensors) {
  const Tensor w = random_tensor(DType::kF16, {2, 3});
  const Value tree = Map{{"w", w}, {"tied", w}, {"b", random_tensor(DType::kU8, {5})}};
  Bytes bytes = saved(tree, kAsSafetensors);
  for (std::size_t at = 0; at < bytes.size(); at += at > 400 && at < 4080 ? 97 : 1) {
    EXPECT_THROW(static_cast<void>(load(std::span<const std::byte>(bytes).first(at))), Error) << at;
    for (int bit = 0; bit < 8; ++bit) {
      bytes[at] ^= std::byte{1} << bit;
      try {
        // Damage to the note may pass, by making the file count as unchecked. Damage to the data may not.
        open(bytes).verify();
        EXPECT_LT(at, 4096);
        EXPECT_EQ(load(bytes), tree) << at;
      } catch (const Error& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("<memory>: ")) << error.what();
      }
      bytes[at] ^= std::byte{1} << bit;
    }
  }
}

TEST(Safetensors, LosesNothingSilently) {
  const Tensor w = random_tensor(DType::kF32, {2});
  const struct {
    Value extra;
    const char* words;
  } cases[] = {
      {Map{{"step", 3}}, "integer at \"step\""},
      {Map{{"state", Map{}}}, "empty map at \"state\""},
      {Map{{"a.b", w}}, "both give the name \"a.b\""},
      {Map{{"q", random_tensor(DType::kQ4_0, {32})}}, "q4_0"},
      {Map{{"half", random_tensor(DType::kF4E2M1FN, {3})}}, "inside a byte"},
      {Map{{"__metadata__", w}}, "__metadata__"},
      {Map{{"\xff", w}}, "UTF-8"},
  };
  for (const auto& c : cases) {
    Value tree = Map{{"a", Record{"collections.OrderedDict", Map{{"b", w}}, Map{{"_metadata", 1}}}}};
    for (const auto& [key, value] : c.extra.as_map()) tree[key] = value;
    EXPECT_FAILS(saved(tree, kAsSafetensors), Code::kUnsupported, c.words, "drop_unsupported");
    EXPECT_EQ(load(saved(tree, {.format = "safetensors", .drop_unsupported = true})), Value(Map{{"a.b", w}}));
  }
  EXPECT_FAILS(saved(w, {.format = "safetensors", .metadata = Map{{"n", 1}}}), Code::kUnsupported,
               "metadata \"n\"");
}

class Shards : public testing::Test {
 protected:
  TempDir folder_;
  Value all_ = Map{{"a", random_tensor(DType::kF32, {3}, 1)},
                   {"b", random_tensor(DType::kF32, {3}, 2)},
                   {"c", random_tensor(DType::kU8, {3}, 3)}};

  void SetUp() override {
    save(folder_ / "m-1-of-02.safetensors", Map{{"a", all_["a"]}, {"c", all_["c"]}},
         {.metadata = Map{{"format", "pt"}}});
    save(folder_ / "m-2-of-02.safetensors", Map{{"b", all_["b"]}});
    write_index(R"("b": "m-2-of-02.safetensors", "c": "m-1-of-02.safetensors")");
  }
  void write_index(const std::string& rest) {
    write_file(folder_ / "model.safetensors.index.json",
               "\xef\xbb\xbf{\r\n\"metadata\": {\"total_size\": 27},\r\n\"weight_map\": {\"a\": "
               "\"m-1-of-02.safetensors\", " +
                   rest + "}}\r\n");
  }
};

TEST_F(Shards, OpenAsOneArchiveByFolderOrIndex) {
  EXPECT_EQ(load(folder_.path()), all_);
  const Archive file = open(folder_ / "model.safetensors.index.json");
  EXPECT_EQ(file.format(), "safetensors");
  EXPECT_EQ(file.metadata(), Value(Map{{"format", "pt"}}));
  EXPECT_EQ(Value(file.map("b")), all_["b"]);
  EXPECT_EQ(file.verify().tensors, 3);
}

TEST_F(Shards, NameTheShardOrTensorAtFault) {
  const auto second = folder_ / "m-2-of-02.safetensors";
  save(second, Map{{"b", all_["b"]}, {"c", all_["c"]}});
  EXPECT_FAILS(open(folder_.path()), Code::kCorrupt, "\"c\" is in two shards", "m-1-of-02", "m-2-of-02");
  save(second, Map{{"d", all_["b"]}});
  EXPECT_FAILS(open(folder_.path()), Code::kCorrupt, "\"b\" is not in the shard");
  write_file(second, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_FAILS(open(folder_.path()), Code::kUnknownFormat, "m-2-of-02", "Git LFS");
  std::filesystem::remove(second);
  EXPECT_FAILS(open(folder_.path()), Code::kNotFound, "m-2-of-02", "missing");
  for (const std::string outside : {"../x", "/x", "a/../../x", ""}) {
    write_index(R"("b": ")" + outside + '"');
    EXPECT_FAILS(open(folder_.path()), Code::kCorrupt, "not inside");
  }
  write_index(R"("b": "model.safetensors.index.json")");
  EXPECT_FAILS(open(folder_.path()), Code::kUnknownFormat, "index.json");
  write_index(R"("a": "m-1-of-02.safetensors")");
  EXPECT_FAILS(open(folder_.path()), Code::kCorrupt, "\"a\" appears twice");
  std::filesystem::remove(folder_ / "model.safetensors.index.json");
  EXPECT_FAILS(open(folder_.path()), Code::kNotFound, "not the index");
}

}  // namespace
}  // namespace keg::test
