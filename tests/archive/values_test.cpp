// What is saved comes back, whatever its kind and layout.
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "archive/samples.hpp"
#include "core/dtype.hpp"

namespace keg::test {
namespace {

TEST(Values, PlainDataComesBackExactly) {
  Value tree =
      Map{{25, "integer key"},
          {"25", "string key"},
          {"a.b", 1},
          {"a", Map{{"b", 2}}},
          {"", nullptr},
          {-7, Value::tuple({true, false, List{}, Map{}, Value::tuple({})})},
          {"floats",
           List{std::numeric_limits<double>::infinity(), -0.0, std::bit_cast<double>(0x7ff8000000000123)}},
          {"ints", List{INT64_MIN, INT64_MAX, UINT64_MAX, Value::big_int(Bytes(16, std::byte{0x7f}))}},
          {"text", std::string("\0\xff é", 5)},
          {"bytes", from_hex("00ff")},
          {"record", Record{"a.B", List{1}, Map{{"version", 2}}}}};
  for (int i = 0; i < 40; ++i) tree["many"][i % 2 == 0 ? Key(i) : Key(std::to_string(i))] = List(i, i);
  const Bytes bytes = saved(tree, {.metadata = Map{{"epoch", 3}}});
  EXPECT_EQ(load(bytes), tree);
  const Archive file = open(bytes);
  EXPECT_EQ(file.metadata(), Value(Map{{"epoch", 3}}));
  for_each_leaf(
      tree, [&](const Path& path, const Value& leaf) { EXPECT_EQ(file.at(path), leaf) << to_string(path); });
  for (const Path& missing :
       {Path{"b"}, Path{"many", 1}, Path{"many", "2"}, Path{"many", 20, 20}, Path{25, 0}, Path{-7, -1}}) {
    EXPECT_FALSE(file.contains(missing)) << to_string(missing);
  }
  EXPECT_FAILS(file.read("a.b"), Code::kMismatch, "a.b", "integer");
}

TEST(Values, EveryDTypeAndBitPatternComesBack) {
  Value tree =
      Map{{"opaque", random_tensor(DType::opaque(12), {5})}, {"f4", random_tensor(DType::kF4E2M1FN, {2, 8})}};
  for (int number = 1; number < 256; ++number) {
    if (const auto dtype = dtype_from_number(number)) tree[dtype->name()] = random_tensor(*dtype, {3, 256});
  }
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  tree["all bf16"] = Tensor::borrow(std::span(patterns), DType::kBF16, {1 << 16});
  tree["all f8"] = Tensor::borrow(std::span(patterns), DType::kF8E4M3FN, {1 << 17});
  for (const Compression compression : {Compression::kNone, Compression::kAuto, Compression::kZstd}) {
    EXPECT_EQ(load(saved(tree, {.compression = compression})), tree);
  }
}

TEST(Values, AttributesComeBackForEachName) {
  const Tensor bare = random_tensor(DType::kF32, {3});
  const Attributes torch{
      .framework = Framework::kTorch, .requires_grad = true, .saved_on = {Device::kCuda, 3}};
  const Attributes noted{.dtype_spelling = "x", .metadata = {{"k", std::string(2000, 'v')}}};
  List items;
  for (const Attributes& set : {noted, torch, Attributes{}, noted, torch, torch})
    items.emplace_back(bare.with_attributes(set));
  const Bytes bytes = saved(items);
  EXPECT_LT(bytes.size(), 2300);
  const Value back = load(bytes);
  for (std::size_t i = 0; i < items.size(); ++i) {
    EXPECT_EQ(back[i].as_tensor().attributes(), items[i].as_tensor().attributes());
    EXPECT_EQ(open(bytes).read(i).attributes(), items[i].as_tensor().attributes());
  }
}

TEST(Values, TiedTensorsLoadAsOneAndEqualOnesApart) {
  const Tensor w = random_tensor(DType::kF32, {100, 100});
  const Tensor none = Tensor::empty(DType::kF32, {0});
  const Value tree = Map{{"embed", w}, {"equal", w.clone()}, {"head", w}, {"none", none}, {"none too", none}};
  EXPECT_LT(saved(tree).size(), 2 * w.byte_size() + 300);
  for (const Way& way : ways()) {
    const Bytes bytes = saved(tree, way.options);
    for (const bool mmap : {false, true}) {
      SCOPED_TRACE(way.name);
      const Value back = load(bytes, {.mmap = mmap});
      EXPECT_EQ(back, tree);
      EXPECT_TRUE(back["embed"].as_tensor().is_tied_to(back["head"].as_tensor()));
      EXPECT_NE(back["embed"].as_tensor().data(), back["equal"].as_tensor().data());
      EXPECT_FALSE(back["none"].as_tensor().is_tied_to(back["none too"].as_tensor()));
    }
    const Archive file = open(bytes);
    EXPECT_TRUE(file.at("head").as_tensor().is_tied_to(file.at("embed").as_tensor()));
    EXPECT_EQ(file.read("head"), w);
    EXPECT_EQ(saved(file.tree()), saved(tree));
  }
}

TEST(Values, AViewWritesOnlyItsOwnElements) {
  const Tensor view = random_tensor(DType::kF32, {1000000}).slice({{5000, 6000}});
  const Bytes bytes = saved(view);
  EXPECT_LT(bytes.size(), 4200);
  EXPECT_EQ(load(bytes), Value(view));
}

TEST(Values, AnyLayoutGivesTheLogicalValues) {
  const std::int16_t m[] = {1, 2, 3, 4, 5, 6};
  const struct {
    const char* why;
    int first;
    Shape shape;
    MemoryLayout layout;
    Tensor want;
  } cases[] = {
      {"Fortran order", 0, {2, 3}, {{1, 2}}, tensor_of<std::int16_t>({1, 3, 5, 2, 4, 6}, {2, 3})},
      {"stepped", 1, {3}, {{2}}, tensor_of<std::int16_t>({2, 4, 6}, {3})},
      {"reversed", 5, {2, 3}, {{-3, -1}}, tensor_of<std::int16_t>({6, 5, 4, 3, 2, 1}, {2, 3})},
      {"broadcast", 0, {2, 2}, {{0, 1}}, tensor_of<std::int16_t>({1, 2, 1, 2}, {2, 2})},
      {"byte-swapped", 0, {2}, {{}, true}, tensor_of<std::int16_t>({256, 512}, {2})},
  };
  for (const Way& way : ways()) {
    for (const auto& c : cases) {
      const Tensor view = Tensor::share(nullptr, m + c.first, DType::kI16, c.shape, c.layout);
      EXPECT_EQ(load(saved(view, way.options)), Value(c.want)) << way.name << ", " << c.why;
    }
  }
}

TEST(Values, ScalarsAndEmptyShapesComeBackAndSlice) {
  const Value tree = Map{{"scalar", tensor_of<double>({2.5}, {})},
                         {"empty", Tensor::empty(DType::kF32, {0})},
                         {"hollow", Tensor::empty(DType::kI64, {2, 0, 3})}};
  for (const Way& way : ways()) {
    const Archive file = open(saved(tree, way.options));
    EXPECT_EQ(read(file.tree()), tree);
    EXPECT_EQ(file.read("hollow", {{1}, {}, {0, 2}}).shape(), (Shape{1, 0, 2}));
    EXPECT_EQ(file.map("empty").shape(), Shape{0});
    EXPECT_EQ(file.verify().unchecked_tensors, 0);
    EXPECT_EQ(load(saved(Map{}, way.options)), Value(Map{}));
  }
}

TEST(Values, RandomSlicesEqualThoseInMemory) {
  TempDir folder;
  const Tensor whole = random_tensor(DType::kI32, {61, 47, 129});
  std::mt19937 random(5);
  for (const Way& way : ways()) {
    save(folder / "f", Map{{"first", random_tensor(DType::kU8, {3})}, {"w", whole}}, way.options);
    for (int round = 0; round < 60; ++round) {
      std::vector<Slice> slices(random() % 4);
      for (Slice& slice : slices) {
        if (random() % 2 == 0) slice.start = static_cast<int>(random() % 120) - 60;
        if (random() % 3 == 0) slice.stop = static_cast<int>(random() % 120) - 60;
        slice.step = std::array{1, 1, 2, 7, -1, -3}[random() % 6];
      }
      const Tensor want = whole.slice(slices);
      const Archive file = open(folder / "f", {.verify = round % 4 != 0, .mmap = round % 3 == 0});
      ASSERT_EQ(file.read("w", slices), want) << way.name << ", round " << round;
      ASSERT_EQ(load(saved(file.at("w").as_tensor().slice(slices))), Value(want))
          << way.name << ", round " << round;
    }
  }
}

TEST(Values, LargeReversedViewsAreReadInParallel) {
  const Tensor whole = random_tensor(DType::kF32, {1500, 1024});
  const std::vector<Slice> reversed{{{}, {}, -1}};
  EXPECT_EQ(open(saved(whole)).read({}, reversed), whole.slice(reversed));
}

TEST(Values, MoreThanAMillionTinyTensorsSaveAndOpen) {
  constexpr int kCount = 1'300'000;
  const Tensor all = random_tensor(DType::kU8, {kCount});
  Value tree;
  for (int i = 0; i < kCount; ++i)
    tree[std::to_string(i)] = Tensor::share(nullptr, all.data() + i, DType::kU8, {1});
  const Bytes bytes = saved(tree);
  EXPECT_LT(bytes.size(), 30 * kCount);
  const Archive file = open(bytes);
  EXPECT_EQ(file.read("1234567"), all.slice({{1234567, 1234568}}));
  EXPECT_EQ(file.tree().as_map().size(), kCount);
}

TEST(Values, TheWriterRefusesWhatTheReaderWould) {
  Value deep = 1;
  for (int i = 0; i < 256; ++i) deep = List{deep};
  EXPECT_EQ(load(saved(deep)), deep);
  EXPECT_FAILS(saved(List{deep}), Code::kLimit, "max_depth");
  EXPECT_FAILS(load(saved(deep), {.limits = {.max_depth = 255}}), Code::kLimit, "max_depth");

  const Value tree = List(9, 0);  // eleven values, with the null metadata
  EXPECT_EQ(load(saved(tree, {.limits = {.max_entries = 11}}), {.limits = {.max_entries = 11}}), tree);
  EXPECT_FAILS(saved(tree, {.limits = {.max_entries = 10}}), Code::kLimit, "max_entries");
  EXPECT_FAILS(load(saved(tree), {.limits = {.max_entries = 10}}), Code::kLimit, "max_entries");
  EXPECT_FAILS(saved(Bytes(100), {.limits = {.max_header_bytes = 99}}), Code::kLimit, "max_header_bytes");
  EXPECT_FAILS(load(saved(Bytes(100)), {.limits = {.max_header_bytes = 99}}), Code::kLimit,
               "max_header_bytes");

  const std::uint8_t zero = 0;
  const Tensor zeros = Tensor::share(nullptr, &zero, DType::kU8, {1 << 20}, {{0}});
  const Limits tight{.max_inflated_bytes = 1000};
  EXPECT_FAILS(saved(zeros, {.compression = Compression::kZstd, .limits = tight}), Code::kLimit,
               "max_inflated_bytes");
  EXPECT_FAILS(load(saved(zeros, {.compression = Compression::kZstd}), {.limits = tight}), Code::kLimit,
               "max_inflated_bytes");
  EXPECT_FAILS(saved(1, {.metadata = Map{{"t", zeros}}}), Code::kUnsupported, "metadata");
  EXPECT_FAILS(saved(1, {.metadata = List{}}), Code::kInvalidArgument, "metadata");
}

}  // namespace
}  // namespace keg::test
