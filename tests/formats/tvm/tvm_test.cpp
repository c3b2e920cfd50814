#include "support/golden.hpp"

namespace keg::test {
namespace {

TEST(TvmFiles, MatchTheirManifest) {
  int checked = 0;
  for (const Value& file : manifest_files("tvm")) {
    if (file["kind"] == "values") continue;
    SCOPED_TRACE(file["file"].as_string());
    const auto path = golden("tvm/" + file["file"].as_string());
    const bool is_params = file["kind"] == "params";
    Value expected = is_params ? Value() : listed_tensor(file);
    if (is_params) {
      for (const Value& tensor : file["tensors"].as_list())
        expected[tensor["name"].as_string()] = listed_tensor(tensor);
    }
    const std::string format = is_params ? "tvm-params" : "tvm-tensor";
    EXPECT_EQ(load(path), expected);
    expect_rewritten(read_file(path), {.format = format});
    expect_cuts_fail(read_file(path), format);
    ++checked;
  }
  EXPECT_EQ(checked, 8);
}

TEST(TvmTensor, WritesTheNewSpellingOfBoolByDefault) {
  EXPECT_EQ(saved_bytes(tensor_of({true, true, true}, {3}), {.format = "tvm-tensor"}),
            read_file(golden("tvm/tensor_bool_3.bin")));
}

TEST(TvmTensor, RefusesABadHeader) {
  const Bytes good = read_file(golden("tvm/tensor_f32_2x3.bin"));
  const struct {
    std::size_t offset;
    const char* hex;
    Code code;
    const char* words;
  } cases[] = {
      {0, "00", Code::kCorrupt, "not a TVM tensor"},
      {16, "02", Code::kCorrupt, "device type 1 (CPU), found 2"},
      {24, "ffffffff", Code::kCorrupt, "rank of at most 64"},
      {28, "03", Code::kUnsupported, "code 3, 32 bits"},
      {28, "1104", Code::kUnsupported, "f4_e2m1fn"},
      {30, "04", Code::kUnsupported, "4 lanes"},
      {32, "feffffffffffffff", Code::kCorrupt, "shape [-2, 3]"},
      {32, "0200000000000040", Code::kCorrupt, "no f32 tensor can have shape"},
      {48, "ff", Code::kCorrupt, "expected 24 bytes for f32 [2, 3], found 255"},
  };
  for (const auto& c : cases) {
    EXPECT_FAILS(load(patched(good, c.offset, c.hex), {.format = "tvm-tensor"}), c.code, "<memory>", c.words);
  }
  Bytes longer = good;
  longer.resize(good.size() + 3);
  EXPECT_FAILS(load(longer), Code::kCorrupt, "3 bytes follow");
}

TEST(TvmParams, RefusesBadNames) {
  const Tensor one = tensor_of({1.0F}, {1});
  const Bytes good = saved_bytes(Map{{"a", one}, {"b", one}}, {.format = "tvm-params"});
  EXPECT_FAILS(load(patched(good, 41, "61")), Code::kCorrupt, "\"a\" is listed twice");
  EXPECT_FAILS(load(patched(good, 42, "03")), Code::kCorrupt, "2 names but 3 tensors");
  EXPECT_FAILS(load(patched(good, 16, "ffffffffffff")), Code::kLimit, "max_entries");
  EXPECT_FAILS(load(patched(good, 24, "ffffffffffff")), Code::kTruncated, "the names");
  EXPECT_FAILS(load(good, {.limits = {.max_header_bytes = 100}}), Code::kLimit, "max_header_bytes");
  EXPECT_FAILS(saved_bytes(load(good), {.format = "tvm-params", .limits = {.max_header_bytes = 100}}),
               Code::kLimit, "max_header_bytes");
}

TEST(TvmParams, OnlyVerifyObjectsToBytesAtTheEnd) {
  Bytes bytes = read_file(golden("tvm/one.params"));
  bytes.resize(bytes.size() + 5);
  EXPECT_EQ(load(bytes), load(golden("tvm/one.params")));
  EXPECT_FAILS(open(bytes).verify(), Code::kCorrupt, "5 bytes follow");
}

TEST(TvmParams, FlattensATreeAndRefusesWhatItCannotHold) {
  const TempDir dir;
  const Tensor view = random_tensor(DType::kBF16, {300, 2000}).slice({{}, {.step = 2}});
  const Tensor empty = Tensor::empty(DType::kF32, {4, 0});
  save(dir / "a.params", Map{{"layers", List{view}}, {"", empty}});
  EXPECT_EQ(open(dir / "a.params").format(), "tvm-params");
  EXPECT_EQ(load(dir / "a.params"), Value(Map{{"layers.0", view}, {"", empty}}));
  EXPECT_EQ(saved_bytes(Map(), {.format = "tvm-params"}).size(), 32U);

  EXPECT_FAILS(save(dir / "b.params", Map{{"w", Tensor::empty(DType::kU4, {2})}}), Code::kUnsupported,
               "\"w\"", "u4");
  EXPECT_FAILS(save(dir / "b.params", Map{{"w", empty}}, {.metadata = Map{{"k", "v"}}}), Code::kUnsupported,
               "metadata");
  EXPECT_FAILS(save(dir / "b.tvm", Map{{"w", empty}}), Code::kUnsupported, "name");
  EXPECT_FAILS(save(dir / "b.tvm", List{empty, empty}), Code::kUnsupported, "one tensor");
  EXPECT_EQ(dir.names(), std::vector<std::string>{"a.params"});
}

}  // namespace
}  // namespace keg::test
