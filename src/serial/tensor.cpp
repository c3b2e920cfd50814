#include "tensorkeg/serial/tensor.hpp"

#include <algorithm>

#include "core/tensor.hpp"
#include "core/text.hpp"
#include "serial/size.hpp"

namespace keg::serial {

void expect_byte_size(DType dtype, const Shape& shape, std::uint64_t byte_size) {
  const auto expected = dense_size(dtype, shape);
  if (!expected) {
    if (shape.size() > kMaxRank)
      fail(Code::kLimit, "expected a rank of at most {}, found {}", kMaxRank, shape.size());
    fail(Code::kCorrupt, "no {} tensor can have shape {}", dtype.name(), to_string(shape));
  }
  if (*expected != byte_size) {
    fail(Code::kCorrupt, "expected {} bytes for {} {}, found {}", *expected, dtype.name(), to_string(shape),
         byte_size);
  }
}

TensorType checked_type(const NativeHeader& header, std::uint64_t byte_size) {
  const auto dtype = DType::from_name(header.dtype);
  if (!dtype) fail(Code::kUnsupported, "unknown dtype {}", quote(header.dtype));
  if (header.attributes.framework > Framework::kJax) {
    fail(Code::kUnsupported, "unknown framework {}", static_cast<int>(header.attributes.framework));
  }
  expect_byte_size(*dtype, header.shape, byte_size);
  return {*dtype, header.shape, header.attributes};
}

Tensor copy_tensor(TensorType type, std::span<const std::byte> bytes) {
  const Tensor tensor = Tensor::empty(type.dtype, std::move(type.shape));
  std::copy(bytes.begin(), bytes.end(), tensor.data());
  return type.attributes == Attributes{} ? tensor : tensor.with_attributes(std::move(type.attributes));
}

}  // namespace keg::serial
