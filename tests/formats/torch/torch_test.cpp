#include <algorithm>

#include "core/text.hpp"
#include "support/framed.hpp"
#include "support/golden.hpp"

namespace keg::test {
namespace {

using namespace std::string_literals;
using formats::zip::Member;

const WriteOptions kTorch{.format = "torch"};

/// A file with this pickle, and a storage "0" of 16 bytes.
Bytes file_of(const std::string& pickle) {
  return zip_of(
      {{"x/data.pkl", "\x80\x02" + pickle + "."}, {"x/data/0", "", tensor_of<float>({1, 2, 3, 4}, {4})}});
}

std::string text(const std::string& value) { return "\x8c"s + static_cast<char>(value.size()) + value; }

std::string repeated(const std::string& part, int count) {
  std::string all;
  while (count-- > 0) all += part;
  return all;
}

/// `view` is the offset, the sizes and the strides.
std::string tensor(const std::string& view, const std::string& key = "0", const std::string& type = "Float") {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\n" + type + "Storage\n" +
         text(key) + text("cuda:3") + "K\x04tQ" + view + "\x88}tR";
}

TEST(Pickle, DecodesWithoutRunning) {
  const struct {
    std::string pickle;
    Value value;
  } cases[] = {
      {"J\xfe\xff\xff\xff", -2},
      {"\x8a\x00"s, 0},
      {"\x8a\x02\x00\x80"s, -32768},
      {"\x8a\x09" + std::string(8, '\xff') + '\0', UINT64_MAX},
      {"I4294967296\n", 4294967296},
      {"I01\n", true},
      {"G\x3f\xf8\0\0\0\0\0\0"s, 1.5},
      {"U\x02hi", "hi"},
      {"U\x01\xff", from_hex("ff")},
      {"c_codecs\nencode\n" + text("a\xc3\xbf") + text("latin1") + "\x86R", from_hex("61ff")},
      {"}(K\x19K\x01" + text("25") + "K\x02u", Map{{25, 1}, {"25", 2}}},
      {"}\x88Ns", Record{"dict", List{Value::tuple({true, nullptr})}}},
      {"ccollections\nOrderedDict\n]](U\x01kK\x01\x65\x61\x85R",
       Record{"collections.OrderedDict", Map{{"k", 1}}}},
      {"cos\ngetcwd\n)R", Record{"os.getcwd", Map{}}},
      {"cmy.module\nThing\n)\x81}" + text("a") + "K\x01sb", Record{"my.module.Thing", Map{{"a", 1}}}},
      {"(cmy\nOld\nK\x01oK\x02\x62", Record{"my.Old", Map{{"args", Value::tuple({1})}, {"state", 2}}}},
      {"c__builtin__\nlen\n", Record{"pickle.Global", "len"}},
      {"}" + text("a") + "]q\x00h\x00\x61s"s, Map{{"a", List{Record{"pickle.Cycle", "a"}}}}},
      {"]\x94K\x07\x61h\x00\x86"s, Value::tuple({List{7}, List{7}})},
  };
  for (const auto& c : cases) EXPECT_EQ(load(file_of(c.pickle)), c.value) << printable(c.pickle);
}

TEST(Pickle, RefusesMalformedInput) {
  const struct {
    std::string pickle;
    Code code;
    const char* words;
  } cases[] = {
      {"", Code::kCorrupt, "too few values"},
      {"N(\x85", Code::kCorrupt, "too few values"},
      {"Nt", Code::kCorrupt, "no mark"},
      {"h\x05", Code::kCorrupt, "memo"},
      {"Nr\xff\xff\xff\x7f", Code::kCorrupt, "memo"},
      {"}(Nu", Code::kCorrupt, "no value"},
      {")Na", Code::kCorrupt, "cannot be added to"},
      {"NNR", Code::kCorrupt, "not a tuple"},
      {"]Nb", Code::kCorrupt, "state"},
      {"\xff", Code::kCorrupt, "0xff is no opcode"},
      {"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f", Code::kTruncated, "the pickle"},
      {"\x80\x06N", Code::kUnsupported, "protocol 6"},
      {"\x97", Code::kUnsupported, "buffer"},
      {"NQ", Code::kUnsupported, "outside the pickle"},
      {tensor("K\x00K\x05\x85K\x01\x85"s), Code::kCorrupt, "does not fit"},
      {tensor("K\x01K\x02\x85K\x03\x85"), Code::kCorrupt, "does not fit"},
      {tensor("\x8a\x08\0\0\0\0\0\0\0\x40K\x01\x85K\x01\x85"s), Code::kCorrupt, "does not fit"},
      {tensor("K\x00K\x02\x85)"s), Code::kCorrupt, "not possible"},
      {tensor("K\x00))"s, "7"), Code::kCorrupt, "storage \"7\""},
      {tensor("K\x00))"s, "0", "Odd"), Code::kUnsupported, "torch.OddStorage"},
      {tensor("K\x00\x8a\x07\0\0\0\0\0\0\x01\x85K\x00\x85"s), Code::kLimit, "max_inflated_bytes"},
  };
  for (const auto& c : cases) {
    EXPECT_FAILS(load(file_of(c.pickle)), c.code, "<memory>", c.words) << printable(c.pickle);
  }
}

TEST(Pickle, IsBoundedByTheLimits) {
  const std::string pair = "2\x86";
  EXPECT_FAILS(load(file_of("N" + repeated(pair, 100))), Code::kLimit, "max_entries");
  EXPECT_FAILS(load(file_of(text(std::string(255, 'x')) + repeated(pair, 24))), Code::kLimit,
               "max_header_bytes");
  EXPECT_FAILS(load(file_of("N" + repeated("\x85", 200'000))), Code::kLimit, "max_depth");

  const std::string call = "q\x00\x30\x63m\nf\nh\x00h\x00\x86R"s;
  const ReadOptions small{.limits = {.max_entries = 1000}};
  EXPECT_FAILS(load(file_of("N" + repeated(call, 50)), small), Code::kLimit, "max_entries");
  EXPECT_FAILS(load(file_of("N" + repeated(call, 5000))), Code::kLimit, "max_depth");
  EXPECT_FAILS(load(file_of(repeated("N", 1'100'000)), small), Code::kLimit, "opcodes");
}

TEST(Torch, ReadsAViewWithItsAttributes) {
  const Tensor view = load(file_of(tensor("K\x01K\x02\x85K\x02\x85"))).as_tensor();
  EXPECT_EQ(view, tensor_of<float>({2, 4}, {2}));
  EXPECT_EQ(
      view.attributes(),
      (Attributes{.framework = Framework::kTorch, .requires_grad = true, .saved_on = {Device::kCuda, 3}}));
}

TEST(Torch, WritesTheseBytes) {
  const Bytes bytes = saved_bytes(Map{{"w", tensor_of<std::int16_t>({1, 2}, {2})}}, kTorch);
  const std::string pickle =
      "\x80\x02}(X\x01\0\0\0wctorch._utils\n_rebuild_tensor_v2\nq\0((X\x07\0\0\0storageq\x01"
      "ctorch\nShortStorage\nq\x02X\x01\0\0\0\x30X\x03\0\0\0cpuq\x03K\x02tQK\0(K\x02t(K\x01t\x89"
      "ccollections\nOrderedDict\nq\x04)RtRu."s;
  EXPECT_EQ(printable(as_text(bytes).substr(64, pickle.size())), printable(pickle));
}

Value checkpoint() {
  const Tensor weight = random_tensor(DType::kBF16, {300, 1000});
  return Map{
      {"model",
       Record{"collections.OrderedDict",
              Map{{"embed", weight}, {"head", weight}, {"bias", random_tensor(DType::kF32, {1000}, 2)}},
              Map{{"_metadata", Map{{"", Map{{"version", 1}}}}}}}},
      {"f4", random_tensor(DType::kF4E2M1FN, {2, 8})},
      {"empty", List{Tensor(), random_tensor(DType::kU16, {2, 0, 3})}},
      {7, Value::tuple({nullptr, true, -1.5, UINT64_MAX, INT64_MIN, "h\xc3\xa9", from_hex("00ff80")})},
  };
}

TEST(Torch, KeepsTheTreeItsTiesAndTheMetadata) {
  const Value metadata = Map{{"format", "pt"}, {"steps", List{1, 2}}};
  const Bytes bytes = saved_bytes(checkpoint(), {.format = "torch", .metadata = metadata});
  EXPECT_LT(bytes.size(), 610'000);
  const Archive archive = open(bytes);
  EXPECT_EQ(archive.metadata(), metadata);
  const Value back = read(archive.tree());
  EXPECT_EQ(back, checkpoint());
  EXPECT_TRUE(back["model"]["embed"].as_tensor().is_tied_to(back["model"]["head"].as_tensor()));
  EXPECT_EQ(saved_bytes(archive.tree(), {.format = "torch", .metadata = metadata, .threads = 1}), bytes);
}

TEST(Torch, AFlippedBitNamesItsTensorAndSparesTheOthers) {
  Bytes bytes = saved_bytes(checkpoint(), kTorch);
  bytes[300'000] ^= std::byte{4};
  const Archive archive = open(bytes);
  EXPECT_FAILS(load(bytes), Code::kCorrupt, "model.embed", "crc32");
  EXPECT_FAILS(archive.read({"model", "embed"}, {{0, 1}}), Code::kCorrupt, "model.embed");
  EXPECT_EQ(archive.read({"model", "bias"}), checkpoint()["model"]["bias"].as_tensor());
}

TEST(Torch, WithoutChecksumsTensorsCountAsUnchecked) {
  const Archive archive = open(saved_bytes(checkpoint(), {.format = "torch", .checksum = false}));
  EXPECT_EQ(read(archive.tree()), checkpoint());
  EXPECT_EQ(archive.verify("model").unchecked_tensors, 2);
}

TEST(Torch, RefusesWhatWeightsOnlyWould) {
  const struct {
    Value value;
    const char* words;
    Value dropped;
  } cases[] = {
      {Record{"argparse.Namespace", Map{{"lr", 1}}}, "argparse.Namespace", Map{{"k", Map{{"lr", 1}}}}},
      {Record{"torch.dtype", "load\n"}, "torch.dtype", Map{{"k", "load\n"}}},
      {Record{"set", List{Value(List{})}}, "set", Map{{"k", List{Value(List{})}}}},
      {"\xff", "UTF-8", Map{}},
      {List{Value::big_int(Bytes(256, std::byte{1})), 2}, "integer", Map{{"k", List{nullptr, 2}}}},
      {random_tensor(DType::kF6E2M3FN, {4}), "f6_e2m3fn", Map{}},
      {random_tensor(DType::kF4E2M1FN, {2, 3}), "odd", Map{}},
  };
  for (const auto& c : cases) {
    const Value tree = Map{{"k", c.value}};
    EXPECT_FAILS(saved_bytes(tree, kTorch), Code::kUnsupported, c.words, "\"k", "drop_unsupported");
    EXPECT_EQ(load(saved_bytes(tree, {.format = "torch", .drop_unsupported = true})), c.dropped);
  }
  EXPECT_FAILS(saved_bytes(std::string(2000, 'x'), {.format = "torch", .limits = {.max_header_bytes = 1000}}),
               Code::kLimit, "max_header_bytes");
}

TEST(Torch, ReadsTheFormatBeforeZipAndNoCutOfIt) {
  const std::string pickles =
      "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}."
      "\x80\x02" +
      tensor("K\x00K\x02\x85K\x01\x85"s, "55", "Char") + ".\x80\x02]" + text("55") + "a.";
  const std::string file = pickles + "\x04\0\0\0\0\0\0\0\x01\x02\x03\x04"s;
  const Bytes bytes(as_bytes(file).begin(), as_bytes(file).end());
  EXPECT_EQ(load(bytes), Value(tensor_of<std::int8_t>({1, 2}, {2})));
  expect_cuts_fail(bytes, "torch");
}

TEST(Zip, HoldsMoreEntriesThanItsPlainEndRecordCanCount) {
  const Tensor all = random_tensor(DType::kU8, {70'000});
  List tensors;
  for (std::int64_t i = 0; i < 70'000; ++i) tensors.emplace_back(all.slice({{i, i + 1}}));
  EXPECT_TRUE(load(saved_bytes(tensors, kTorch)) == Value(tensors));
}

TEST(Zip, RefusesWhatIsAmbiguousOrUnknown) {
  const Member pickle{"x/data.pkl", "\x80\x02N."};
  EXPECT_FAILS(load(zip_of({pickle, pickle})), Code::kCorrupt, "two entries", "x/data.pkl");
  EXPECT_FAILS(load(zip_of({pickle, {"x/byteorder", "middle"}})), Code::kCorrupt, "middle");

  const Bytes bytes = zip_of({pickle, {"x/data.pk2", ""}});
  const std::size_t second = as_text(bytes).rfind("PK\1\2");
  EXPECT_FAILS(load(patched(bytes, second + 8, "01")), Code::kUnsupported, "x/data.pk2", "encrypted");
  EXPECT_FAILS(load(patched(bytes, second + 10, "0c")), Code::kUnsupported, "method 12");
  EXPECT_FAILS(load(patched(bytes, second + 42, "01000000")), Code::kCorrupt, "overlaps");
}

TEST(Zip, InflatesWithinTheLimit) {
  const Bytes bytes = zip_of({{"x/data.pkl", "\x80\x02N."}, {"x/zeros", std::string(100'000, '\0')}}, true);
  EXPECT_EQ(load(bytes), Value());
  EXPECT_FAILS(load(bytes, {.limits = {.max_inflated_bytes = 50'000}}), Code::kLimit, "max_inflated_bytes");
}

}  // namespace
}  // namespace keg::test
