#include <cmath>

#include "codec/checksum.hpp"
#include "core/dtype.hpp"
#include "core/strided.hpp"
#include "core/text.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/dlpack.hpp"

namespace keg::test {
namespace {

TEST(DType, EveryNameLeadsBack) {
  int count = 0;
  for (int number = 0; number < 300; ++number) {
    const std::optional<DType> dtype = dtype_from_number(number);
    if (!dtype) continue;
    ++count;
    EXPECT_EQ(DType::from_name(dtype->name()), dtype);
  }
  EXPECT_GE(count, 56);
  EXPECT_EQ(DType::from_name("opaque12"), DType::opaque(12));
  EXPECT_FALSE(DType::from_name("opaque0"));
  EXPECT_FALSE(DType::from_name("float"));
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_FAILS(Tensor::empty(DType::kF32, {-1}), Code::kInvalidArgument, "[-1]");
  EXPECT_FAILS(Tensor::empty(DType::kF32, {1LL << 40, 1LL << 40}), Code::kInvalidArgument);
  EXPECT_FAILS(Tensor::empty(DType::kF32, Shape(65, 1)), Code::kLimit, "64 dimensions");
  EXPECT_FAILS(Tensor::empty(DType::kQ4_0, {3, 33}), Code::kInvalidArgument, "q4_0");
  float values[5] = {};
  EXPECT_FAILS(Tensor::borrow(std::span(values), {2, 3}), Code::kInvalidArgument, "24", "20");
}

TEST(Tensor, NewAttributesLeaveItsCopiesAlone) {
  const Tensor first = Tensor::empty(DType::kF32, {2}).with_attributes({.framework = Framework::kJax});
  const Tensor second = Tensor(first).with_attributes({.requires_grad = true});
  EXPECT_EQ(first.attributes(), Attributes{.framework = Framework::kJax});
  EXPECT_EQ(second.attributes(), Attributes{.requires_grad = true});
  EXPECT_TRUE(second.is_tied_to(first));
  EXPECT_TRUE(Tensor().with_attributes({.requires_grad = true}).attributes().requires_grad);
  EXPECT_FALSE(Tensor().attributes().requires_grad);
}

TEST(Tensor, SlicesAsPythonDoes) {
  const Tensor digits = tensor_of<int>({0, 1, 2, 3, 4, 5}, {6});
  const struct {
    Slice slice;
    std::vector<int> want;
  } cases[] = {
      {{1, 4}, {1, 2, 3}},
      {{-2}, {4, 5}},
      {{{}, {}, -1}, {5, 4, 3, 2, 1, 0}},
      {{4, 0, -2}, {4, 2}},
      {{-99, 99, 4}, {0, 4}},
      {{4, 2}, {}},
      {{{}, {}, INT64_MIN}, {5}},
      {{INT64_MAX, INT64_MIN, -3}, {5, 2}},
  };
  for (const auto& c : cases) {
    const Tensor got = digits.slice({c.slice}).clone();
    EXPECT_EQ(std::vector(got.values<int>().begin(), got.values<int>().end()), c.want);
  }
  EXPECT_FAILS(digits.slice({{0, 1, 0}}), Code::kInvalidArgument, "step");
  EXPECT_FAILS(Tensor::empty(DType::kF4E2M1FN, {2, 8}).slice({{}, {1, 5}}), Code::kInvalidArgument, "blocks");
}

TEST(Tensor, CopiesOutAnyRangeOfSwappedBytes) {
  const Bytes stored = from_hex("01020304 05060708 090a0b0c");
  const Tensor swapped = Tensor::share(nullptr, stored.data(), DType::kU32, {3}, {.big_endian = true});
  const std::string want = "04030201080706050c0b0a09";
  for (std::size_t begin = 0; begin < 12; ++begin) {
    for (std::size_t size = 0; begin + size <= 12; ++size) {
      Bytes out(size);
      copy_out(swapped, begin, out);
      EXPECT_EQ(to_hex(out), want.substr(2 * begin, 2 * size));
    }
  }
}

TEST(Value, KeepsKeysApartAndInOrder) {
  Value tree;
  for (int i = 99; i >= 0; --i) {
    tree[i] = i;
    tree[std::to_string(i)] = -i;
  }
  EXPECT_TRUE(tree.as_map().erase(99));
  EXPECT_EQ(tree.as_map().size(), 199);
  EXPECT_EQ(tree.as_map().begin()->key, Key("99"));
  EXPECT_EQ(tree.at(25).as_int(), 25);
  EXPECT_EQ(tree.at("25").as_int(), -25);
  EXPECT_FAILS(tree.at(99), Code::kNotFound, "99");
  EXPECT_FAILS(tree.at(25).as_string(), Code::kMismatch, "string", "integer");
}

TEST(Value, ComparesBits) {
  EXPECT_EQ(Value(std::nan("")), Value(std::nan("")));
  EXPECT_NE(Value(0.0), Value(-0.0));
  EXPECT_NE(Value(List{1}), Value::tuple({1}));
  EXPECT_EQ(Value(UINT64_MAX), Value::big_int(from_hex("ffffffffffffffff0000")));
  EXPECT_EQ(Value(-1), Value::big_int(from_hex("ffffffffffffffffffff")));
}

TEST(Text, CannotMoveTheCursor) {
  EXPECT_EQ(printable("é\x1b[2J\n\xff\u2028"), "é\\x1b[2J\\x0a\\xff\\u2028");
}

TEST(Checksum, MatchesThePublishedCheckValuesAndSumsByParts) {
  const auto digits = as_bytes("123456789");
  EXPECT_EQ(codec::crc32c(digits), 0xe3069283);
  EXPECT_EQ(codec::crc32(digits), 0xcbf43926);
  const Tensor noise = random_tensor(DType::kU8, {700001});
  const auto all = noise.bytes();
  const auto front = all.first(12345);
  const auto back = all.subspan(12345);
  EXPECT_EQ(codec::crc32c_share(codec::crc32c(front), back.size()) ^ codec::crc32c(back), codec::crc32c(all));
  EXPECT_EQ(codec::crc32_share(codec::crc32(front), back.size()) ^ codec::crc32(back), codec::crc32(all));
}

TEST(DLPack, DescribesAViewAndKeepsItAlive) {
  DLManagedTensor* exported = to_dlpack(tensor_of<float>({1, 2, 3, 4, 5, 6}, {2, 3}).slice({{}, {1, 3}}));
  const DLTensor& seen = exported->dl_tensor;
  EXPECT_EQ(seen.device.device_type, kDLCPU);
  EXPECT_EQ(seen.dtype.code, kDLFloat);
  EXPECT_EQ(seen.dtype.bits, 32);
  EXPECT_EQ(Shape(seen.shape, seen.shape + seen.ndim), (Shape{2, 2}));
  EXPECT_EQ(Shape(seen.strides, seen.strides + seen.ndim), (Shape{3, 1}));
  EXPECT_EQ(from_dlpack(exported), tensor_of<float>({2, 3, 5, 6}, {2, 2}));
  EXPECT_FAILS(to_dlpack(Tensor::empty(DType::kQ4_0, {32})), Code::kUnsupported, "q4_0");
}

TEST(DLPack, ImportsOffsetsAndLanesAndDeletesOnce) {
  std::int16_t values[] = {9, 1, 2, 3, 4};
  std::int64_t shape = 2;
  int deleted = 0;
  DLManagedTensor managed{{values, {kDLCPU, 0}, 1, {kDLOpaqueHandle, 64, 1}, &shape, nullptr, 2},
                          &deleted,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_FAILS(from_dlpack(&managed), Code::kUnsupported, "code 3");
  managed.dl_tensor.dtype = {kDLInt, 16, 2};
  {
    const Tensor tensor = from_dlpack(&managed);
    EXPECT_EQ(tensor, tensor_of<std::int16_t>({1, 2, 3, 4}, {2, 2}));
    EXPECT_EQ(deleted, 0);
  }
  EXPECT_EQ(deleted, 1);
}

}  // namespace
}  // namespace keg::test
