#include <map>

#include "core/text.hpp"
#include "support/golden.hpp"

namespace keg::test {
namespace {

using namespace std::string_literals;

const WriteOptions kNpy{.format = "npy"};
const WriteOptions kNpz{.format = "npz"};
const WriteOptions kDeflated{.format = "npz", .compression = Compression::kAuto};

Bytes npy_of(const std::string& header, std::string_view hex = "") {
  const std::string start = "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header;
  return from_hex(to_hex(as_bytes(start)) + std::string(hex));
}

Bytes npy_of(const std::string& descr, const std::string& shape, std::string_view hex) {
  return npy_of("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", hex);
}

TEST(Npy, WritesTheBytesThatNumPyDoes) {
  std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  const Bytes bytes = npy_of(header + "\n", "0100 0200");
  EXPECT_EQ(to_hex(saved_bytes(tensor_of<std::int16_t>({1, 2}, {2}), kNpy)), to_hex(bytes));
  expect_rewritten(bytes, kNpy);
  expect_cuts_fail(bytes, "npy");
}

TEST(Npy, ReadsHeadersAsOtherWritersSpellThem) {
  const Value expected = tensor_of<std::uint8_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_EQ(load(npy_of("{\"shape\":(2L,3L),\"fortran_order\":False,u'descr':\"<u1\"}", "010203040506")),
            expected);
  EXPECT_EQ(load(npy_of("{'descr': 'u1', 'fortran_order': True, 'shape': (2, 3,), }\n", "010402050306")),
            expected);
  EXPECT_EQ(load(npy_of("'>c8'", "()", "3f800000 40000000")).as_tensor().bytes()[7], std::byte{0x40});
}

TEST(Npy, CarriesOtherDtypesAsOpaqueElements) {
  const struct {
    const char* descr;
    const char* spelling;
  } cases[] = {
      {"'>U2'", ">U2"},
      {"'<M8[ns]'", "<M8[ns]"},
      {"'|V8'", ""},
      {"[('it\\'s\\xe9', '<i2', (3,)), ('', [('b', '|S2')])]",
       "[('it\\x27s\xc3\xa9', '<i2', (3,)), ('', [('b', '|S2')])]"},
  };
  for (const auto& c : cases) {
    const Value once = load(npy_of(c.descr, "(1,)", "0102030405060708"));
    const Tensor twice = load(saved_bytes(once, kNpy)).as_tensor();
    EXPECT_EQ(twice.dtype(), DType::opaque(8));
    EXPECT_EQ(twice.attributes().dtype_spelling, c.spelling);
    EXPECT_EQ(to_hex(twice.bytes()), "0102030405060708");
  }
}

TEST(Npy, RefusesMalformedInput) {
  const struct {
    Bytes bytes;
    Code code;
    const char* words;
  } cases[] = {
      {patched(npy_of("{}"), 6, "04"), Code::kUnsupported, "version 4.0"},
      {patched(npy_of("{}"), 6, "0200 ffffff7f"), Code::kLimit, "header"},
      {npy_of("{'descr': '<f4'}"), Code::kCorrupt, "fortran_order"},
      {npy_of(std::string(120, '[')), Code::kCorrupt, "expected a header"},
      {npy_of("print('x')", "(1,)", "00"), Code::kCorrupt, "expected a header"},
      {npy_of("'<f4'", "(-1,)", ""), Code::kCorrupt, "expected a header"},
      {npy_of("'<f4'", "(4294967296, 4294967296)", ""), Code::kCorrupt, "no array can have"},
      {npy_of("'<f4'", "(1000000000000,)", "00"), Code::kTruncated, "4000000000"},
      {npy_of("'<i3'", "(1,)", "000000"), Code::kUnsupported, "<i3"},
      {npy_of("[('a', '<U4294967295', (9,))]", "()", ""), Code::kUnsupported, "dtype"},
  };
  for (const auto& c : cases) EXPECT_FAILS(load(c.bytes), c.code, "<memory>", c.words);
}

TEST(Npy, NeverDropsAType) {
  for (const DType dtype : {DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2, DType::kC32}) {
    const Value tensor = random_tensor(dtype, {2, 8});
    EXPECT_EQ(load(saved_bytes(tensor, kNpy)), tensor);
  }
  EXPECT_FAILS(saved_bytes(random_tensor(DType::kF4E2M1FN, {2, 8}), kNpy), Code::kUnsupported, "f4_e2m1fn");
  for (const char* spelling : {"|O8", "<U3", "<M8[s]', 'x': '", "torch.bits8"}) {
    const Tensor tensor = random_tensor(DType::opaque(8), {1}).with_attributes({.dtype_spelling = spelling});
    EXPECT_FAILS(saved_bytes(tensor, kNpy), Code::kUnsupported, spelling);
  }
}

TEST(Npy, HoldsOneTensorAndNothingElse) {
  const Tensor tensor = random_tensor(DType::kF32, {3});
  EXPECT_FAILS(saved_bytes(Map{{"w", tensor}}, kNpy), Code::kUnsupported, "name", "drop_unsupported");
  EXPECT_FAILS(saved_bytes(List{tensor, tensor}, kNpy), Code::kUnsupported, "exactly one");
  EXPECT_FAILS(saved_bytes(tensor, {.format = "npy", .metadata = Map{{"a", "b"}}}), Code::kUnsupported,
               "metadata");
}

Value arrays(std::int64_t size) {
  return Map{{"first", random_tensor(DType::kF32, {size})},
             {"dir/h\xc3\xa9", tensor_of<std::int64_t>({7}, {})},
             {"", random_tensor(DType::kI8, {2, 0})}};
}

TEST(Npz, KeepsArraysStoredOrDeflated) {
  for (const WriteOptions& options : {kNpz, kDeflated}) {
    const Bytes bytes = saved_bytes(arrays(1'500'000), options);
    EXPECT_TRUE(load(bytes) == arrays(1'500'000));
    EXPECT_EQ(open(bytes).read("first", {{9, 12}}), arrays(1'500'000)["first"].as_tensor().slice({{9, 12}}));
    EXPECT_EQ(storage_of(open(bytes).at("first").as_tensor()).codecs,
              std::vector<std::string>{options.compression == Compression::kNone ? "raw" : "deflate"});
    EXPECT_EQ(load(saved_bytes(Map{}, options)), Value(Map{}));
    expect_cuts_fail(saved_bytes(arrays(2), options), "npz");
  }
}

TEST(Npz, AFlippedBitNamesItsTensorAndSparesTheOthers) {
  for (const WriteOptions& options : {kNpz, kDeflated}) {
    // In the array's header, early in its data, and late.
    for (const std::size_t at : {80, 115, 400, 300'000}) {
      Bytes bytes = saved_bytes(arrays(100'000), options);
      bytes[at] ^= std::byte{1};
      EXPECT_FAILS(load(bytes), Code::kCorrupt, "\"first\"") << at;
      EXPECT_EQ(open(bytes).read("dir/h\xc3\xa9"), tensor_of<std::int64_t>({7}, {}));
    }
  }
}

TEST(Npz, NoFlippedBitGivesOtherValues) {
  for (const WriteOptions& options : {kNpz, kDeflated}) {
    const Bytes bytes = saved_bytes(arrays(4), options);
    for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 7) {
      Bytes damaged = bytes;
      damaged[bit / 8] ^= std::byte{1} << (bit % 8);
      try {
        EXPECT_EQ(load(damaged), arrays(4)) << bit;
      } catch (const Error& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("<memory>: ")) << error.what();
      }
    }
  }
}

TEST(Npz, JoinsTheReadsOfASlowSource) {
  struct Counting : Source {
    std::uint64_t size() override { return bytes.size(); }
    void read(std::uint64_t offset, std::span<std::byte> out) override {
      std::copy_n(&bytes[offset], out.size(), out.begin());
      ++reads;
    }
    Bytes bytes;
    int reads = 0;
  };
  Map tree;
  for (int i = 0; i < 1000; ++i) tree[std::to_string(i)] = random_tensor(DType::kF32, {256}, i);
  for (const WriteOptions& options : {kNpz, kDeflated}) {
    const auto source = std::make_shared<Counting>();
    source->bytes = saved_bytes(tree, options);
    EXPECT_TRUE(load(source) == Value(tree));
    EXPECT_LT(source->reads, 30);
  }
}

TEST(Npz, HoldsAnEntryOfOver4GiBAndOneAfterIt) {
  /// Keeps only the writes that are not all zeros.
  struct Sparse : Sink, Source {
    void write(std::span<const std::byte> bytes) override {
      const std::string_view text = as_text(bytes);
      if (text[0] != 0 || text.substr(1) != text.substr(0, text.size() - 1)) writes[end] = text;
      end += bytes.size();
    }
    std::uint64_t size() override { return end; }
    void read(std::uint64_t offset, std::span<std::byte> out) override {
      std::ranges::fill(out, std::byte{0});
      for (const auto& [start, text] : writes) {
        const std::uint64_t first = std::max(start, offset);
        if (first >= std::min(start + text.size(), offset + out.size())) continue;
        text.copy(reinterpret_cast<char*>(&out[first - offset]), offset + out.size() - first, first - start);
      }
    }
    std::map<std::uint64_t, std::string> writes;
    std::uint64_t end = 0;
  };
  const Bytes row(1 << 20);
  const Tensor zeros = Tensor::share(nullptr, row.data(), DType::kU8, {4097, 1 << 20}, {.strides = {0, 1}});
  const Tensor after = tensor_of<float>({1, 2}, {2});
  const auto file = std::make_shared<Sparse>();
  save(*file, Map{{"zeros", zeros}, {"after", after}}, kNpz);
  const Archive archive = open(file);
  EXPECT_EQ(archive.at("zeros").as_tensor().shape(), zeros.shape());
  EXPECT_EQ(archive.read("after"), after);
}

TEST(Npz, RefusesWhatItCannotHold) {
  const Tensor tensor = random_tensor(DType::kF32, {3});
  EXPECT_EQ(load(saved_bytes(tensor, kNpz)), Value(Map{{"arr_0", tensor}}));
  EXPECT_FAILS(saved_bytes(Map{{"step", 1}}, kNpz), Code::kUnsupported, "step");
  EXPECT_FAILS(saved_bytes(Map{{"a\0b"s, tensor}}, kNpz), Code::kUnsupported, "not text");
  EXPECT_FAILS(saved_bytes(Map{{std::string(70'000, 'n'), tensor}}, kNpz), Code::kUnsupported, "65,531");
  EXPECT_FAILS(saved_bytes(tensor, {.format = "npz", .compression = Compression::kZstd}), Code::kUnsupported,
               "auto");
}

}  // namespace
}  // namespace keg::test
