#include "formats/numpy/descr.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/tensor.hpp"
#include "formats/numpy/literal.hpp"

namespace keg::formats::numpy {
namespace {

using Kind = Value::Kind;

struct Row {
  DType::Id id;
  std::string_view code;
};

// The types that ml_dtypes adds go by name. np.save writes them as plain bytes, "<V2", but np.load finds the
// name once ml_dtypes is imported, and fails without it.
// clang-format off
constexpr Row kRows[] = {
    {DType::kBool, "b1"}, {DType::kU8, "u1"}, {DType::kI8, "i1"}, {DType::kU16, "u2"}, {DType::kI16, "i2"},
    {DType::kU32, "u4"}, {DType::kI32, "i4"}, {DType::kU64, "u8"}, {DType::kI64, "i8"},
    {DType::kF16, "f2"}, {DType::kF32, "f4"}, {DType::kF64, "f8"}, {DType::kC64, "c8"}, {DType::kC128, "c16"},
    {DType::kBF16, "bfloat16"}, {DType::kC32, "complex32"},
    {DType::kF8E3M4, "float8_e3m4"}, {DType::kF8E4M3, "float8_e4m3"},
    {DType::kF8E4M3B11FNUZ, "float8_e4m3b11fnuz"}, {DType::kF8E4M3FN, "float8_e4m3fn"},
    {DType::kF8E4M3FNUZ, "float8_e4m3fnuz"}, {DType::kF8E5M2, "float8_e5m2"},
    {DType::kF8E5M2FNUZ, "float8_e5m2fnuz"}, {DType::kF8E8M0FNU, "float8_e8m0fnu"},
    // Only read: other spellings, the last two being what np.save writes for these types.
    {DType::kBool, "?"}, {DType::kF8E5M2, "f1"}, {DType::kC32, "c4"},
};

// ml_dtypes gives these a whole byte each, so they are not the packed types of the same names.
constexpr std::string_view kOneByteNames[] = {
    "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu", "int1", "int2", "int4", "uint1", "uint2", "uint4"};
// clang-format on

std::string_view without_order(std::string_view code) {
  return code.substr(code.find_first_of("<>|=") == 0 ? 1 : 0);
}

const Row* row_of(std::string_view code) {
  const auto* row = std::ranges::find(kRows, without_order(code), &Row::code);
  return row != std::end(kRows) ? row : nullptr;
}

std::optional<std::uint64_t> size_of_code(std::string_view code) {
  if (const Row* row = row_of(code)) return DType(row->id).block_bytes();
  code = without_order(code);
  if (std::ranges::count(kOneByteNames, code) != 0) return 1;
  std::uint32_t count = 0;
  if (code.size() < 2) return {};
  const auto [end, error] = std::from_chars(code.begin() + 1, code.end(), count);
  if (error != std::errc()) return {};
  const char kind = code[0];
  const std::string_view unit(end, code.end());
  if (kind == 'M' || kind == 'm') {
    const bool is_unit = unit.empty() || (unit.starts_with('[') && unit.ends_with(']'));
    return count == 8 && is_unit ? std::optional(8) : std::nullopt;
  }
  const bool is_long_double =
      (kind == 'f' && (count == 12 || count == 16)) || (kind == 'c' && (count == 24 || count == 32));
  if (!unit.empty() || !(is_long_double || kind == 'S' || kind == 'V' || kind == 'U')) return {};
  return std::uint64_t{count} * (kind == 'U' ? 4 : 1);
}

bool is_field_name(const Value& name) {
  const auto is_string = [](const Value& value) {
    return value.kind() == Kind::kString && is_utf8(value.as_string());
  };
  // A field with a title has both.
  return name.kind() == Kind::kTuple
             ? name.as_list().size() == 2 && std::ranges::all_of(name.as_list(), is_string)
             : is_string(name);
}

std::optional<std::uint64_t> size_of(const Value& descr);

// The parts are a descr, and maybe the shape of a small array of it.
std::optional<std::uint64_t> size_of_array(std::span<const Value> parts) {
  if (parts.empty() || parts.size() > 2) return {};
  const auto size = size_of(parts[0]);
  const auto shape = parts.size() == 2 ? shape_of(parts[1]) : Shape();
  if (!size || !shape) return {};
  return *size == 0 ? size : dense_size(DType::opaque(static_cast<std::uint32_t>(*size)), *shape);
}

std::optional<std::uint64_t> size_of(const Value& descr) {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::uint32_t>::max();
  std::optional<std::uint64_t> size;
  if (descr.kind() == Kind::kString) size = size_of_code(descr.as_string());
  if (descr.kind() == Kind::kTuple) size = size_of_array(descr.as_list());
  if (descr.kind() == Kind::kList) {
    size = 0;
    for (const Value& field : descr.as_list()) {
      if (field.kind() != Kind::kTuple || field.as_list().empty() || !is_field_name(field.as_list()[0]))
        return {};
      const auto part = size_of_array(std::span(field.as_list()).subspan(1));
      if (!part || *size + *part > kLargest) return {};
      *size += *part;
    }
  }
  return size <= kLargest ? size : std::nullopt;
}

}  // namespace

std::optional<Element> element_of(const Value& descr) {
  const auto plain = share_attributes({.framework = Framework::kNumpy});
  const bool is_code = descr.kind() == Kind::kString;
  if (const Row* row = is_code ? row_of(descr.as_string()) : nullptr) {
    return Element{row->id, descr.as_string().starts_with('>'), plain};
  }
  const auto size = descr.kind() != Kind::kTuple ? size_of(descr) : std::nullopt;
  if (size.value_or(0) == 0) return {};
  const DType dtype = DType::opaque(static_cast<std::uint32_t>(*size));
  if (is_code && without_order(descr.as_string()).starts_with('V')) return Element{dtype, false, plain};
  return Element{dtype, false,
                 std::make_shared<const Attributes>(
                     Attributes{.framework = Framework::kNumpy,
                                .dtype_spelling = is_code ? descr.as_string() : to_literal(descr)})};
}

std::optional<Value> descr_of(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype.id() == DType::kOpaque) {
    const std::string& spelling = tensor.attributes().dtype_spelling;
    if (spelling.empty()) return fmt::format("|V{}", dtype.block_bytes());
    const std::optional<Value> descr = spelling.starts_with('[') ? parse_literal(spelling) : spelling;
    const auto element = descr && is_utf8(spelling) ? element_of(*descr) : std::nullopt;
    return element && element->dtype == dtype ? descr : std::nullopt;
  }
  const auto* row = std::ranges::find(kRows, dtype.id(), &Row::id);
  if (row == std::end(kRows)) return {};
  const bool is_name = row->code.size() > 3;
  return (is_name ? "" : dtype.block_bytes() == 1 ? "|" : "<") + std::string(row->code);
}

std::optional<Shape> shape_of(const Value& value) {
  if (value.kind() != Kind::kTuple) return {};
  Shape shape;
  for (const Value& size : value.as_list()) {
    if (size.kind() != Kind::kInt || size.is_big_int() || size.as_int() < 0) return {};
    shape.push_back(size.as_int());
  }
  return shape;
}

Value shape_tuple(const Shape& shape) { return Value::tuple(List(shape.begin(), shape.end())); }

Tensor lazy_array(std::shared_ptr<engine::Blob> blob, const Element& element, Shape shape,
                  bool fortran_order) {
  if (dense_size(element.dtype, shape) != blob->size) {
    blob->fail(Code::kCorrupt, fmt::format("{} {} does not go with {} bytes of data", element.dtype.name(),
                                           to_string(shape), blob->size));
  }
  Shape strides = fortran_order ? dense_strides({shape.rbegin(), shape.rend()}) : Shape();
  std::ranges::reverse(strides);
  return engine::lazy_tensor(
      std::move(blob), element.dtype, std::move(shape),
      {.strides = std::move(strides), .big_endian = element.big_endian, .attributes = element.attributes});
}

}  // namespace keg::formats::numpy
