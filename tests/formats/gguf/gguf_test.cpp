#include <bit>

#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::test {
namespace {

// Files are spelled in hexadecimal.
std::string u32(std::uint32_t number) { return to_hex(std::as_bytes(std::span(&number, 1))); }
std::string u64(std::uint64_t number) { return to_hex(std::as_bytes(std::span(&number, 1))); }
std::string str(std::string_view text) { return u64(text.size()) + to_hex(std::as_bytes(std::span(text))); }
std::string start(std::uint64_t tensors, std::uint64_t pairs, std::uint32_t version = 3) {
  return "47475546" + u32(version) + u64(tensors) + u64(pairs);
}
std::string vector_info(std::string_view name, std::uint64_t size, std::uint32_t type, std::uint64_t offset) {
  return str(name) + u32(1) + u64(size) + u32(type) + u64(offset);
}
std::string padded(std::string hex) { return hex.append((64 - hex.size() % 64) % 64, '0'); }

Bytes saved(const Value& tree, WriteOptions options) {
  Bytes bytes;
  options.format = "gguf";
  save(bytes, tree, options);
  return bytes;
}

Value marked(const char* type, Value value) { return Record{std::string("gguf.") + type, std::move(value)}; }

TEST(Gguf, WritesTheSpecifiedBytes) {
  const Tensor matrix = tensor_of<std::int8_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Value tree = Map{{"a", Map{{"m", matrix}}}, {"s", tensor_of<float>({1}, {})}};
  EXPECT_EQ(to_hex(saved(tree, {})),
            padded(start(2, 0) + str("a.m") + u32(2) + u64(3) + u64(2) + u32(24) + u64(0) +  //
                   str("s") + u32(0) + u32(0) + u64(32)) +
                padded("010203040506") + padded("0000803f"));
}

TEST(Gguf, EachTypeOfMetadataSurvivesAKegFile) {
  const auto array = [](std::uint32_t type, std::uint64_t count) { return u32(type) + u64(count); };
  const struct {
    std::string hex;
    Value value;
  } cases[] = {
      {u32(0) + "ff", marked("u8", 255)},
      {u32(1) + "80", marked("i8", -128)},
      {u32(2) + "ffff", marked("u16", 65535)},
      {u32(3) + "feff", marked("i16", -2)},
      {u32(4) + "00000000", marked("u32", 0)},
      {u32(5) + "ffffff7f", marked("i32", INT32_MAX)},
      {u32(6) + "00000080", marked("f32", -0.0)},
      {u32(6) + "010080ff", marked("f32", std::bit_cast<double>(0xfff0000020000000))},  // a signalling NaN
      {u32(7) + "01", true},
      {u32(8) + str(""), ""},
      {u32(8) + str("\xff"), "\xff"},
      {u32(10) + u64(UINT64_MAX), marked("u64", UINT64_MAX)},
      {u32(11) + u64(1ULL << 63), INT64_MIN},
      {u32(12) + "000000000000f83f", 1.5},
      {u32(9) + array(8, 2) + str("a") + str("b"), List{"a", "b"}},
      {u32(9) + array(2, 2) + "01000200", marked("u16", List{1, 2})},
      {u32(9) + array(8, 0), List{}},
      {u32(9) + array(11, 0), marked("i64", List{})},
      {u32(9) + array(9, 0), marked("array", List{})},
      {u32(9) + array(9, 2) + array(0, 1) + "07" + array(7, 1) + "00",
       List{marked("u8", List{7}), List{false}}},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.hex);
    const std::string file = padded(start(0, 1) + str("k") + c.hex);
    const Archive first = open(from_hex(file));
    EXPECT_EQ(first.metadata()["k"], c.value);
    Bytes between;
    save(between, first.tree(), {.metadata = first.metadata()});
    const Archive second = open(between);
    EXPECT_EQ(to_hex(saved(second.tree(), {.metadata = second.metadata()})), file);
  }
}

TEST(Gguf, GivesOtherValuesTheNearestType) {
  const std::pair<Value, Value> cases[] = {
      {Value::tuple({1, 2}), List{1, 2}},
      {from_hex("01ff"), marked("u8", List{1, 255})},
      {UINT64_MAX, marked("u64", UINT64_MAX)},
      {marked("f32", 0.1), marked("f32", double{0.1F})},
      {marked("f32", 10000), marked("f32", 10000.0)},
      {List{marked("u32", 1), marked("u32", 2)}, marked("u32", List{1, 2})},
  };
  for (const auto& [given, want] : cases) {
    EXPECT_EQ(open(saved(Map{}, {.metadata = Map{{"k", given}}})).metadata()["k"], want);
  }
}

TEST(Gguf, RefusesOrDropsWhatItCannotHold) {
  const Value values[] = {
      nullptr,           Map{{"a", 1}},     List{1, "a"},      List{1, 2.0},        marked("u8", 256),
      marked("i8", 128), marked("u64", -1), marked("u32", ""), marked("f32", 1e39), marked("array", 1),
  };
  for (const Value& value : values) {
    WriteOptions options{.metadata = Map{{"odd", value}, {"fine", 1}}};
    EXPECT_FAILS(saved(Map{}, options), Code::kUnsupported, "\"odd\"", "drop_unsupported");
    options.drop_unsupported = true;
    EXPECT_EQ(open(saved(Map{}, options)).metadata(), Value(Map{{"fine", 1}}));
  }
  EXPECT_FAILS(saved(Map{}, {.metadata = Map{{"general.alignment", 24}}}), Code::kUnsupported,
               "power of two");
  EXPECT_FAILS(saved(Map{{"mask", random_tensor(DType::kU8, {2})}}, {}), Code::kUnsupported, "mask", "u8");
}

TEST(Gguf, ABareTensorStaysBare) {
  const Value tensor = random_tensor(DType::kQ4_K, {2, 256});
  EXPECT_EQ(load(saved(tensor, {})), tensor);
}

TEST(Gguf, ReadsVersion2AndTensorsInAnyOrder) {
  const Bytes file =
      from_hex(padded(start(2, 0, 2) + vector_info("b", 1, 24, 32) + vector_info("a", 1, 24, 0)) +
               padded("01") + "02");
  EXPECT_EQ(load(file),
            Value(Map{{"b", tensor_of<std::int8_t>({2}, {1})}, {"a", tensor_of<std::int8_t>({1}, {1})}}));
}

TEST(Gguf, RejectsMalformedFiles) {
  const std::string data(256, '0');
  const std::string pair = str("k") + u32(0) + "00";
  std::string nested;
  for (int i = 0; i < 300; ++i) nested += u32(9) + u64(1);
  const struct {
    std::string hex;
    Code code;
    const char* words;
  } cases[] = {
      {start(0, 0, 1), Code::kUnsupported, "version 1"},
      {start(0, 0, 4), Code::kUnsupported, "version 4"},
      {start(UINT64_MAX, 0), Code::kTruncated, "list of tensors"},
      {start(0, UINT64_MAX), Code::kTruncated, "header"},
      {start(0, 1) + u64(UINT64_MAX) + data, Code::kTruncated, "metadata"},
      {start(0, 1) + str("k") + u32(9) + u32(12) + u64(1ULL << 61), Code::kTruncated, "\"k\""},
      {start(0, 1) + str("k") + u32(9) + nested + data, Code::kLimit, "depth"},
      {start(0, 1) + str("k") + u32(13) + data, Code::kCorrupt, "type 13"},
      {start(0, 1) + str("k") + u32(7) + "02", Code::kCorrupt, "bool"},
      {start(0, 2) + pair + pair, Code::kCorrupt, "\"k\" appears twice"},
      {start(0, 1) + str("general.alignment") + u32(4) + u32(0), Code::kCorrupt, "power of two"},
      {start(0, 1) + str("general.alignment") + u32(5) + u32(32), Code::kCorrupt, "u32"},
      {start(1, 0) + str("t") + u32(65) + data, Code::kLimit, "65 dimensions"},
      {start(1, 0) + vector_info("t", 32, 4, 1024) + data, Code::kTruncated, "\"t\""},
      {start(1, 0) + vector_info("t", 31, 2, 0) + data, Code::kCorrupt, "q4_0"},
      {start(1, 0) + vector_info("t", UINT64_MAX, 0, 0) + data, Code::kCorrupt, "shape"},
      {start(1, 0) + vector_info("t", 1, 0, 4) + data, Code::kCorrupt, "offset 4"},
      {start(1, 0) + vector_info("t", 1, 0, UINT64_MAX - 31) + data, Code::kCorrupt, "offset"},
      {start(2, 0) + vector_info("t", 9, 0, 0) + vector_info("u", 1, 0, 32) + data, Code::kCorrupt,
       "overlap"},
      {start(2, 0) + vector_info("t", 1, 0, 0) + vector_info("t", 1, 0, 32) + data, Code::kCorrupt, "twice"},
  };
  for (const auto& c : cases) EXPECT_FAILS(open(from_hex(c.hex)), c.code, "<memory>", c.words);
}

TEST(Gguf, ATensorOfAnUnknownTypeFailsOnlyWhenItIsRead) {
  for (const std::uint32_t type : {4U, UINT32_MAX - 61}) {
    const Archive file =
        open(from_hex(padded(start(2, 0) + vector_info("t", 64, type, 0) + vector_info("u", 1, 24, 32)) +
                      padded("01") + "02"));
    EXPECT_EQ(file.read("u"), tensor_of<std::int8_t>({2}, {1}));
    EXPECT_EQ(storage_of(file.at("t").as_tensor()).stored_bytes, 32);
    EXPECT_FAILS(file.read("t"), Code::kUnsupported, "<memory>", "\"t\"",
                 "ggml type " + std::to_string(type));
  }
}

Bytes sample(const Limits& limits = {}) {
  return saved(Map{{"q", random_tensor(DType::kQ8_0, {2, 32})}, {"f", random_tensor(DType::kF32, {8})}},
               {.metadata = Map{{"words", List{List{"a"}, List{"b", "c"}}},
                                {"n", marked("u32", 7)},
                                {"tensorkeg.gguf.lenient", true}},
                .limits = limits});
}

TEST(Gguf, WriterAndReaderShareTheLimits) {
  const Bytes file = sample();
  for (const Limits limits :
       {Limits{.max_depth = 3}, Limits{.max_entries = 8}, Limits{.max_header_bytes = 150}}) {
    EXPECT_FAILS(sample(limits), Code::kLimit, "limit");
    EXPECT_FAILS(open(file, {.limits = limits}), Code::kLimit, "limit");
  }
}

TEST(Gguf, EveryTruncationIsAnError) {
  const Bytes file = sample();
  EXPECT_FAILS(open(Bytes(), {.format = "gguf"}), Code::kUnknownFormat, "empty");
  for (std::size_t size = 1; size < file.size(); ++size) {
    SCOPED_TRACE(size);
    EXPECT_FAILS(load(std::span(file).first(size), {.format = "gguf"}), Code::kTruncated, "<memory>");
  }
  EXPECT_FAILS(open(std::span(file).first(file.size() - 100)), Code::kTruncated, std::to_string(file.size()));
}

TEST(Gguf, AnyChangedByteLoadsOrIsAnError) {
  const Bytes file = sample();
  int refused = 0;
  for (std::size_t at = 0; at < file.size(); ++at) {
    for (const std::byte flip : {std::byte{0x01}, std::byte{0x08}, std::byte{0xff}}) {
      Bytes changed = file;
      changed[at] ^= flip;
      try {
        EXPECT_LE(load(changed).as_map().size(), 3);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace keg::test
