#include "formats/torch/dtypes.hpp"

#include <algorithm>

namespace keg::formats::torch {
namespace {

using enum ScalarType::Kind;

constexpr ScalarType kTypes[] = {
    {"float32", "Float", DType::kF32, 4, kTyped},
    {"bfloat16", "BFloat16", DType::kBF16, 2, kTyped},
    {"float16", "Half", DType::kF16, 2, kTyped},
    {"float64", "Double", DType::kF64, 8, kTyped},
    {"int64", "Long", DType::kI64, 8, kTyped},
    {"int32", "Int", DType::kI32, 4, kTyped},
    {"int16", "Short", DType::kI16, 2, kTyped},
    {"int8", "Char", DType::kI8, 1, kTyped},
    {"uint8", "Byte", DType::kU8, 1, kTyped},
    {"bool", "Bool", DType::kBool, 1, kTyped},
    {"complex64", "ComplexFloat", DType::kC64, 8, kTyped},
    {"complex128", "ComplexDouble", DType::kC128, 16, kTyped},
    {"complex32", "ComplexHalf", DType::kC32, 4, kUntyped},
    {"uint16", "UInt16", DType::kU16, 2, kUntyped},
    {"uint32", "UInt32", DType::kU32, 4, kUntyped},
    {"uint64", "UInt64", DType::kU64, 8, kUntyped},
    {"float8_e4m3fn", "Float8_e4m3fn", DType::kF8E4M3FN, 1, kUntyped},
    {"float8_e4m3fnuz", "Float8_e4m3fnuz", DType::kF8E4M3FNUZ, 1, kUntyped},
    {"float8_e5m2", "Float8_e5m2", DType::kF8E5M2, 1, kUntyped},
    {"float8_e5m2fnuz", "Float8_e5m2fnuz", DType::kF8E5M2FNUZ, 1, kUntyped},
    {"float8_e8m0fnu", "Float8_e8m0fnu", DType::kF8E8M0FNU, 1, kUntyped},
    {"float4_e2m1fn_x2", "Float4_e2m1fn_x2", DType::kF4E2M1FN, 1, kUntyped},
    {"float8_e5m3fnu", "Float8_e5m3fnu", DType::kOpaque, 1, kUntyped},
    {"bcomplex32", "BComplex32", DType::kOpaque, 4, kUntyped},
    {"bits8", "Bits8", DType::kOpaque, 1, kUntyped},
    {"bits16", "Bits16", DType::kOpaque, 2, kUntyped},
    {"bits1x8", "Bits1x8", DType::kOpaque, 1, kUntyped},
    {"bits2x4", "Bits2x4", DType::kOpaque, 1, kUntyped},
    {"bits4x2", "Bits4x2", DType::kOpaque, 1, kUntyped},
    {"qint8", "QInt8", DType::kI8, 1, kQuantised},
    {"quint8", "QUInt8", DType::kU8, 1, kQuantised},
    {"qint32", "QInt32", DType::kI32, 4, kQuantised},
    {"quint4x2", "QUInt4x2", DType::kOpaque, 1, kQuantised},
    {"quint2x4", "QUInt2x4", DType::kOpaque, 1, kQuantised},
};

constexpr std::string_view kModule = "torch.";

template <class T>
const ScalarType* find(const T& value, T ScalarType::* field) {
  const auto* type = std::ranges::find(kTypes, value, field);
  return type != std::end(kTypes) ? type : nullptr;
}

}  // namespace

const ScalarType* type_named(std::string_view name) { return find(name, &ScalarType::name); }

const ScalarType* type_of_global(std::string_view name) {
  return name.starts_with(kModule) ? type_named(name.substr(kModule.size())) : nullptr;
}

const ScalarType* type_of_class(std::string_view name, std::string_view suffix) {
  if (!name.starts_with(kModule) || !name.ends_with(suffix)) return nullptr;
  name.remove_suffix(suffix.size());
  name.remove_prefix(kModule.size());
  if (name.starts_with("cuda.")) name.remove_prefix(5);
  return name == "storage.Untyped" || name == "storage._Untyped" ? type_named("uint8")
                                                                 : find(name, &ScalarType::storage);
}

const ScalarType* type_of(const Tensor& tensor) {
  if (tensor.dtype().id() != DType::kOpaque) return find(tensor.dtype().id(), &ScalarType::id);
  const ScalarType* type = type_of_global(tensor.attributes().dtype_spelling);
  return type != nullptr && type->kind != kQuantised && type->dtype() == tensor.dtype() ? type : nullptr;
}

std::span<const std::string_view> sparse_parts(std::string_view layout) {
  static constexpr std::string_view kCoordinates[] = {"indices", "values", "size", "is_coalesced"};
  static constexpr std::string_view kByRow[] = {"crow_indices", "col_indices", "values", "size"};
  static constexpr std::string_view kByColumn[] = {"ccol_indices", "row_indices", "values", "size"};
  if (layout == "torch.sparse_coo") return kCoordinates;
  if (layout == "torch.sparse_csr" || layout == "torch.sparse_bsr") return kByRow;
  if (layout == "torch.sparse_csc" || layout == "torch.sparse_bsc") return kByColumn;
  return {};
}

}  // namespace keg::formats::torch
