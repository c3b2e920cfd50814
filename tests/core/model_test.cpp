#include <cmath>

#include "codec/checksum.hpp"
#include "core/dtype.hpp"
#include "core/strided.hpp"
#include "core/text.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/dlpack.hpp"
#include "tensorkeg/floats.hpp"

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

TEST(DLPack, HasF4InPairsWhereItsRowsAreWholeBytes) {
  const struct {
    Tensor tensor;
    int lanes;
    Shape shape, strides;
  } cases[] = {{random_tensor(DType::kF4E2M1FN, {3, 8}), 2, {3, 4}, {4, 1}},
               {random_tensor(DType::kF4E2M1FN, {3, 8}).slice({{.step = 2}, {2, 6}}), 2, {2, 2}, {8, 1}},
               {random_tensor(DType::kF4E2M1FN, {2}), 2, {1}, {1}},
               {Tensor::empty(DType::kF4E2M1FN, {3, 0}), 2, {3, 0}, {0, 1}},
               {random_tensor(DType::kF4E2M1FN, {2, 3}), 1, {2, 3}, {3, 1}},
               {random_tensor(DType::kU4, {2, 4}), 1, {2, 4}, {4, 1}}};
  for (const auto& c : cases) {
    DLManagedTensor* exported = to_dlpack(c.tensor);
    const DLTensor& seen = exported->dl_tensor;
    EXPECT_EQ(seen.dtype.bits, 4);
    EXPECT_EQ(seen.dtype.lanes, c.lanes);
    EXPECT_EQ(Shape(seen.shape, seen.shape + seen.ndim), c.shape);
    EXPECT_EQ(Shape(seen.strides, seen.strides + seen.ndim), c.strides);
    EXPECT_EQ(from_dlpack(exported), c.tensor);
  }
}

TEST(DLPack, TheVersionedStructKeepsReadOnlyAndRefusesWhatItCannotRead) {
  const Tensor mine = tensor_of<std::uint8_t>({1, 2, 3}, {3});
  for (const Tensor& tensor : {mine, Tensor::borrow(mine.bytes(), {3})}) {
    const Tensor back = from_dlpack(to_dlpack_versioned(tensor));
    EXPECT_TRUE(back.is_tied_to(tensor));
    EXPECT_EQ(back.is_writable(), tensor.is_writable());
  }

  const Tensor packed = random_tensor(DType::kF4E2M1FN, {4});
  DLManagedTensorVersioned* exported = to_dlpack_versioned(packed);
  auto* words = reinterpret_cast<std::uint32_t*>(exported);
  std::uint32_t& major = words[0];
  std::uint32_t& flags = words[6];
  major = 2;
  EXPECT_FAILS(from_dlpack(exported), Code::kUnsupported, "major version 2");
  major = 1;
  flags = 4;
  EXPECT_FAILS(from_dlpack(exported), Code::kUnsupported, "padded");
  flags = 2;  // a copy, which changes nothing
  EXPECT_EQ(from_dlpack(exported), packed);
}

TEST(SmallFloat, GivesTypedAccessToItsOwnDTypeAlone) {
  static_assert(F16(1.5).bits() == 0x3e00 && BF16::from_bits(0xc040) == -3 && F8E4M3FN(448) == 448.0F);
  static_assert(std::is_trivial_v<BF16> && sizeof(F16) == 2 && sizeof(F8E5M2) == 1);
  const Tensor tensor = tensor_of({BF16(0.5), BF16(-2)}, {2});
  EXPECT_EQ(tensor.dtype(), DType::kBF16);
  EXPECT_EQ(to_hex(tensor.bytes()), "003f00c0");
  const std::span<BF16> values = tensor.values<BF16>();
  values[0] = BF16(values[0] * values[1]);
  EXPECT_EQ(tensor.values<const BF16>()[0], -1.0F);
  EXPECT_FAILS(tensor.values<F16>(), Code::kMismatch, "expected f16", "bf16");
}

TEST(SmallFloat, RoundsADoubleOnce) {
  // Through a float, this would become a tie and go down.
  EXPECT_EQ(BF16(1 + 0x1p-8 + 0x1p-40).bits(), 0x3f81);
  EXPECT_EQ(BF16(1 + 0x1p-8).bits(), 0x3f80);
  EXPECT_EQ(F16(1e300).bits(), 0x7c00);
  EXPECT_EQ(F16(-5e-324).bits(), 0x8000);
  EXPECT_EQ(F8E8M0FNU(1e-300).bits(), 0);
}

}  // namespace
}  // namespace keg::test
