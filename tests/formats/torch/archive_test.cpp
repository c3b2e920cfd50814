#include "support/golden.hpp"

namespace keg::test {
namespace {

const WriteOptions kArchive{.format = "torch-archive"};

Value listed_archive(const Value& entries) {
  Map map;
  for (const Value& entry : entries.as_list()) {
    const std::string& type = entry["type"].as_string();
    Value& value = map[entry["key"].as_string()];
    if (type == "tensor") {
      value = listed_tensor(entry);
    } else if (type == "archive") {
      value = Record{"collections.OrderedDict", listed_archive(entry["entries"])};
    } else if (type == "dict_int" || type == "dict_tensor") {
      for (const Value& pair : entry["value"].as_list()) {
        value[pair[0].as_string()] = type == "dict_int" ? pair[1] : listed_tensor(pair[1]);
      }
    } else {
      value = entry["value"];
    }
  }
  return map;
}

Bytes golden_bytes(const Value& file) { return read_file(golden("graphbolt/" + file["file"].as_string())); }

TEST(TorchArchive, GoldenFilesDecodeToTheirManifestAndAreWrittenAgain) {
  int count = 0;
  for (const Value& file : manifest_files("graphbolt")) {
    if (file.find("entries") == nullptr) continue;
    SCOPED_TRACE(file["file"].as_string());
    const Archive archive = open(golden_bytes(file));
    const Value expected = listed_archive(file["entries"]);
    EXPECT_EQ(archive.format(), "torch-archive");
    EXPECT_EQ(read(archive.tree()), expected);
    EXPECT_EQ(archive.verify().unchecked_tensors, 0);
    const Archive again = open(saved_bytes(archive.tree(), kArchive));
    EXPECT_EQ(again.format(), "torch-archive");
    EXPECT_EQ(read(again.tree()), expected);
    ++count;
  }
  EXPECT_EQ(count, 11);
}

TEST(TorchArchive, TheGraphThatPythonSavedIsRecords) {
  const Value file = manifest_files("graphbolt").back();
  const Archive archive = open(golden_bytes(file));
  EXPECT_EQ(archive.format(), "torch");
  const Value graph = read(archive.tree());
  EXPECT_EQ(graph.as_record().type, "dgl.graphbolt.impl.fused_csc_sampling_graph.FusedCSCSamplingGraph");
  Value expected;
  for (const auto& [group, tensors] : file["state"].as_map()) {
    for (const auto& [name, tensor] : tensors.as_map()) expected[group][name] = listed_tensor(tensor);
  }
  EXPECT_EQ(graph.at({"_c_csc_graph", 0}), expected);
}

TEST(TorchArchive, EveryCutOfAGoldenFileFails) {
  for (const Value& file : manifest_files("graphbolt")) {
    SCOPED_TRACE(file["file"].as_string());
    expect_cuts_fail(golden_bytes(file), file.find("entries") != nullptr ? "torch-archive" : "torch");
  }
}

TEST(TorchArchive, NoFlippedBitGivesOtherValues) {
  const Bytes bytes = read_file(golden("graphbolt/fused_heterogeneous.pt"));
  const Value expected = load(bytes);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    Bytes damaged = bytes;
    damaged[at] ^= std::byte{1} << (at % 8);
    try {
      EXPECT_EQ(load(damaged), expected) << at;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("<memory>: ")) << error.what();
    }
  }
}

TEST(TorchArchive, VerifyCoversTheEntriesThatLoadingSkips) {
  Bytes bytes = saved_bytes(Map{{"n", 1}}, kArchive);
  bytes.at(
      std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).find("class Module")) = {};
  EXPECT_EQ(load(bytes), Value(Map{{"n", 1}}));
  EXPECT_FAILS(open(bytes).verify(), Code::kCorrupt, "code/__torch__.py", "crc32");
}

TEST(TorchArchive, ReadsBothSpellingsOfAStringVector) {
  const Value strings = Map{{"k", List{"a", "b"}}};
  EXPECT_EQ(load(saved_bytes(strings, kArchive)), strings);
  EXPECT_EQ(load(saved_bytes(Map{{"k/size", 2}, {"k/0", "a"}, {"k/1", "b"}}, kArchive)), strings);
}

TEST(TorchArchive, KeepsWhatOnlyLooksLikeAStringVector) {
  const Value cases[] = {
      Map{{"k/size", 0}},
      Map{{"k/size", 2}, {"k/0", "a"}},
      Map{{"k/size", 1}, {"k/0", 7}},
      Map{{"k", 1}, {"k/size", 1}, {"k/0", "a"}},
      Map{{"k/size", tensor_of<std::int64_t>({3}, {})}},
  };
  for (const Value& tree : cases) EXPECT_EQ(load(saved_bytes(tree, kArchive)), tree);
}

TEST(TorchArchive, EmptyContainersKeepTheirTypes) {
  const Value tree = Map{{"strings", List{}},
                         {"tensors", Map{}},
                         {"ids", Record{"Dict[str, int]", Map{}}},
                         {"inner", Record{"collections.OrderedDict", Map{}}}};
  EXPECT_EQ(load(saved_bytes(tree, kArchive)), tree);
}

TEST(TorchArchive, RefusesWhatItCannotHold) {
  const struct {
    Map tree;
    const char* words;
  } cases[] = {
      {{{"k", Bytes(1)}}, "bytes at \"k\""},
      {{{"k", Map{{1, "a"}, {2, 2}}}}, "an integer key at \"k.1\""},
      {{{"k", List{1, "a"}}}, "mixed types"},
      {{{"k", UINT64_MAX}}, "over 64 bits"},
      {{{"k", random_tensor(DType::kQ8_0, {32})}}, "q8_0"},
      {{{"k", List{"a"}}, {"k/0", 1}}, "\"k/0\" twice"},
  };
  for (const auto& c : cases) {
    EXPECT_FAILS(saved_bytes(c.tree, kArchive), Code::kUnsupported, c.words, "drop_unsupported");
    EXPECT_NO_THROW(
        static_cast<void>(load(saved_bytes(c.tree, {.format = "torch-archive", .drop_unsupported = true}))));
  }
  EXPECT_FAILS(saved_bytes(List{1}, kArchive), Code::kUnsupported, "a map or a tensor");
}

}  // namespace
}  // namespace keg::test
