#include "core/dtype.hpp"
#include "core/text.hpp"
#include "serial/size.hpp"
#include "tensorkeg/serial/tensor.hpp"

namespace keg::serial {
namespace {

// Until November 2025, TVM spelled bool as an unsigned integer of one bit, stored in a byte.
constexpr DlType kOldBool{1, 1};
constexpr std::string_view kOldBoolSpelling = "uint1";

}  // namespace

TvmHeader tvm_header(const Tensor& tensor) {
  const bool is_old_bool =
      tensor.dtype() == DType::kBool && tensor.attributes().dtype_spelling == kOldBoolSpelling;
  const auto type = is_old_bool ? kOldBool : to_dl_type(tensor.dtype());
  // TVM counts a byte for each element of a packed type, but holds them packed.
  if (!type || tensor.dtype().block_elements() != 1) {
    fail(Code::kUnsupported, "TVM cannot hold the dtype {}", tensor.dtype().name());
  }
  return {.code = type->code, .bits = type->bits, .shape = tensor.shape(), .byte_size = tensor.byte_size()};
}

TensorType checked_type(const TvmHeader& header) {
  if (header.device.type != Device::kCpu) {
    fail(Code::kCorrupt, "expected device type 1 (CPU), found {}", static_cast<int>(header.device.type));
  }
  const bool is_old_bool = header.code == kOldBool.code && header.bits == kOldBool.bits;
  const auto dtype = is_old_bool ? DType::kBool : from_dl_type({header.code, header.bits});
  if (!dtype) fail(Code::kUnsupported, "unknown type: code {}, {} bits", header.code, header.bits);
  if (header.lanes != 1 || dtype->block_elements() != 1) {
    fail(Code::kUnsupported, "TVM does not save {} with {} lanes correctly, so its bytes cannot be trusted",
         dtype->name(), header.lanes);
  }
  expect_byte_size(*dtype, header.shape, header.byte_size);
  return {*dtype, header.shape, {.dtype_spelling = std::string(is_old_bool ? kOldBoolSpelling : "")}};
}

}  // namespace keg::serial
