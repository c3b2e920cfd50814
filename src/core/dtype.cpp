#include "core/dtype.hpp"

#include <array>
#include <charconv>

#include "core/text.hpp"

namespace keg {
namespace {

using enum DType::Family;
constexpr int kNoDlCode = -1;

struct Row {
  DType::Id id;
  const char* name;
  DType::Family family;
  std::uint16_t block_elements;
  std::uint16_t block_bytes;
  std::uint8_t alignment;
  int dl_code = kNoDlCode;
};

constexpr Row kRows[] = {
    {DType::kOpaque, "opaque", kOpaque, 1, 1, 1},
    {DType::kBool, "bool", kBool, 1, 1, 1, 6},
    {DType::kU8, "u8", kUnsigned, 1, 1, 1, 1},
    {DType::kI8, "i8", kSigned, 1, 1, 1, 0},
    {DType::kU16, "u16", kUnsigned, 1, 2, 2, 1},
    {DType::kI16, "i16", kSigned, 1, 2, 2, 0},
    {DType::kU32, "u32", kUnsigned, 1, 4, 4, 1},
    {DType::kI32, "i32", kSigned, 1, 4, 4, 0},
    {DType::kU64, "u64", kUnsigned, 1, 8, 8, 1},
    {DType::kI64, "i64", kSigned, 1, 8, 8, 0},
    {DType::kF16, "f16", kFloat, 1, 2, 2, 2},
    {DType::kBF16, "bf16", kFloat, 1, 2, 2, 4},
    {DType::kF32, "f32", kFloat, 1, 4, 4, 2},
    {DType::kF64, "f64", kFloat, 1, 8, 8, 2},
    {DType::kC32, "c32", kComplex, 1, 4, 2, 5},
    {DType::kC64, "c64", kComplex, 1, 8, 4, 5},
    {DType::kC128, "c128", kComplex, 1, 16, 8, 5},
    {DType::kF8E3M4, "f8_e3m4", kFloat, 1, 1, 1, 7},
    {DType::kF8E4M3, "f8_e4m3", kFloat, 1, 1, 1, 8},
    {DType::kF8E4M3B11FNUZ, "f8_e4m3b11fnuz", kFloat, 1, 1, 1, 9},
    {DType::kF8E4M3FN, "f8_e4m3fn", kFloat, 1, 1, 1, 10},
    {DType::kF8E4M3FNUZ, "f8_e4m3fnuz", kFloat, 1, 1, 1, 11},
    {DType::kF8E5M2, "f8_e5m2", kFloat, 1, 1, 1, 12},
    {DType::kF8E5M2FNUZ, "f8_e5m2fnuz", kFloat, 1, 1, 1, 13},
    {DType::kF8E8M0FNU, "f8_e8m0fnu", kFloat, 1, 1, 1, 14},
    {DType::kF6E2M3FN, "f6_e2m3fn", kFloat, 4, 3, 1, 15},
    {DType::kF6E3M2FN, "f6_e3m2fn", kFloat, 4, 3, 1, 16},
    {DType::kF4E2M1FN, "f4_e2m1fn", kFloat, 2, 1, 1, 17},
    {DType::kU4, "u4", kUnsigned, 2, 1, 1, 1},
    {DType::kI4, "i4", kSigned, 2, 1, 1, 0},
    {DType::kU2, "u2", kUnsigned, 4, 1, 1, 1},
    {DType::kI2, "i2", kSigned, 4, 1, 1, 0},
    {DType::kQ4_0, "q4_0", kQuantised, 32, 18, 2},
    {DType::kQ4_1, "q4_1", kQuantised, 32, 20, 2},
    {DType::kQ5_0, "q5_0", kQuantised, 32, 22, 2},
    {DType::kQ5_1, "q5_1", kQuantised, 32, 24, 2},
    {DType::kQ8_0, "q8_0", kQuantised, 32, 34, 2},
    {DType::kQ8_1, "q8_1", kQuantised, 32, 36, 2},
    {DType::kQ2_K, "q2_k", kQuantised, 256, 84, 2},
    {DType::kQ3_K, "q3_k", kQuantised, 256, 110, 2},
    {DType::kQ4_K, "q4_k", kQuantised, 256, 144, 2},
    {DType::kQ5_K, "q5_k", kQuantised, 256, 176, 2},
    {DType::kQ6_K, "q6_k", kQuantised, 256, 210, 2},
    {DType::kQ8_K, "q8_k", kQuantised, 256, 292, 4},
    {DType::kIQ2_XXS, "iq2_xxs", kQuantised, 256, 66, 2},
    {DType::kIQ2_XS, "iq2_xs", kQuantised, 256, 74, 2},
    {DType::kIQ3_XXS, "iq3_xxs", kQuantised, 256, 98, 2},
    {DType::kIQ1_S, "iq1_s", kQuantised, 256, 50, 2},
    {DType::kIQ4_NL, "iq4_nl", kQuantised, 32, 18, 2},
    {DType::kIQ3_S, "iq3_s", kQuantised, 256, 110, 2},
    {DType::kIQ2_S, "iq2_s", kQuantised, 256, 82, 2},
    {DType::kIQ4_XS, "iq4_xs", kQuantised, 256, 136, 2},
    {DType::kIQ1_M, "iq1_m", kQuantised, 256, 56, 2},
    {DType::kTQ1_0, "tq1_0", kQuantised, 256, 54, 2},
    {DType::kTQ2_0, "tq2_0", kQuantised, 256, 66, 2},
    {DType::kMXFP4, "mxfp4", kQuantised, 32, 17, 1},
    {DType::kNVFP4, "nvfp4", kQuantised, 64, 36, 1},
    {DType::kQ1_0, "q1_0", kQuantised, 128, 18, 2},
    {DType::kQ2_0, "q2_0", kQuantised, 64, 18, 2},
};

// A number that is no id gives the opaque row.
constexpr auto kRowOfId = [] {
  std::array<std::uint8_t, 256> rows{};
  for (std::size_t i = 0; i < std::size(kRows); ++i) rows[kRows[i].id] = static_cast<std::uint8_t>(i);
  return rows;
}();

const Row& row(DType::Id id) { return kRows[kRowOfId[id]]; }
int bits(const Row& row) { return row.block_bytes * 8 / row.block_elements; }

}  // namespace

DType DType::opaque(std::uint32_t bytes) {
  if (bytes == 0) fail(Code::kInvalidArgument, "an opaque element takes at least one byte");
  DType dtype = kOpaque;
  dtype.opaque_bytes_ = bytes;
  return dtype;
}

std::optional<DType> DType::from_name(std::string_view name) {
  if (constexpr std::string_view kPrefix = "opaque"; name.starts_with(kPrefix)) {
    std::uint32_t bytes = 0;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, bytes).ptr != end || bytes == 0) return {};
    return opaque(bytes);
  }
  for (const Row& row : kRows) {
    if (name == row.name) return row.id;
  }
  return {};
}

std::string DType::name() const {
  return id_ == kOpaque ? fmt::format("opaque{}", opaque_bytes_) : row(id_).name;
}
DType::Family DType::family() const noexcept { return row(id_).family; }
std::uint32_t DType::block_elements() const noexcept { return row(id_).block_elements; }
std::uint32_t DType::block_bytes() const noexcept {
  return id_ == kOpaque ? opaque_bytes_ : row(id_).block_bytes;
}
std::uint32_t DType::alignment() const noexcept { return row(id_).alignment; }

std::optional<DType> dtype_from_number(std::uint64_t number) {
  if (number >= kRowOfId.size() || kRows[kRowOfId[number]].id != number) return {};
  return static_cast<DType::Id>(number);
}

std::uint32_t element_bytes(std::uint8_t number) {
  const Row& found = kRows[kRowOfId[number]];
  return found.id != DType::kOpaque && found.block_elements == 1 ? found.block_bytes : 0;
}

std::optional<DlType> to_dl_type(DType dtype) {
  const Row& found = row(dtype.id());
  if (found.dl_code == kNoDlCode) return {};
  return DlType{static_cast<std::uint8_t>(found.dl_code), static_cast<std::uint8_t>(bits(found))};
}

std::optional<DType> from_dl_type(DlType type) {
  for (const Row& row : kRows) {
    if (row.dl_code == type.code && bits(row) == type.bits) return row.id;
  }
  return {};
}

}  // namespace keg
