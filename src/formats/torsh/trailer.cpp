#include <algorithm>
#include <limits>

#include "core/text.hpp"
#include "serial/size.hpp"
#include "tensorkeg/serial/tensor.hpp"

namespace keg::serial {
namespace {

struct RustType {
  DType::Id id;
  std::string_view name;
};

// What Rust's std::any::type_name gives for each of ToRSh's plain element types.
constexpr RustType kRustTypes[] = {
    {DType::kBool, "bool"},
    {DType::kU8, "u8"},
    {DType::kI8, "i8"},
    {DType::kI16, "i16"},
    {DType::kU32, "u32"},
    {DType::kI32, "i32"},
    {DType::kU64, "u64"},
    {DType::kI64, "i64"},
    {DType::kF16, "half::binary16::f16"},
    {DType::kBF16, "half::bfloat::bf16"},
    {DType::kF32, "f32"},
    {DType::kF64, "f64"},
    {DType::kC64, "num_complex::Complex<f32>"},
    {DType::kC128, "num_complex::Complex<f64>"},
};

// In the order of the variants of ToRSh's DeviceType.
constexpr Device::Type kDevices[] = {Device::kCpu, Device::kCuda, Device::kMetal, Device::kWebGpu};

std::string rust_name(const Tensor& tensor) {
  if (tensor.dtype().id() == DType::kOpaque) {
    const std::string& spelling = tensor.attributes().dtype_spelling;
    return spelling.empty() ? tensor.dtype().name() : spelling;
  }
  const auto* found = std::ranges::find(kRustTypes, tensor.dtype().id(), &RustType::id);
  if (found == std::end(kRustTypes))
    fail(Code::kUnsupported, "ToRSh cannot hold the dtype {}", tensor.dtype().name());
  return std::string(found->name);
}

DType dtype_of(const TorshTrailer& trailer) {
  const auto* found = std::ranges::find(kRustTypes, trailer.dtype, &RustType::name);
  if (found == std::end(kRustTypes)) {
    if (trailer.element_size == 0 || trailer.element_size > std::numeric_limits<std::uint32_t>::max()) {
      fail(Code::kCorrupt, "an element of {} cannot take {} bytes", quote(trailer.dtype),
           trailer.element_size);
    }
    return DType::opaque(static_cast<std::uint32_t>(trailer.element_size));
  }
  const DType dtype = found->id;
  if (trailer.element_size != dtype.block_bytes()) {
    fail(Code::kCorrupt, "expected an element size of {} for {}, found {}", dtype.block_bytes(), dtype.name(),
         trailer.element_size);
  }
  return dtype;
}

}  // namespace

TorshTrailer torsh_trailer(const Tensor& tensor) {
  TorshTrailer trailer{.shape = {tensor.shape().begin(), tensor.shape().end()},
                       .dtype = rust_name(tensor),
                       .element_size = tensor.dtype().block_bytes()};
  const Device device = tensor.device().type == Device::kCpu ? tensor.attributes().saved_on : tensor.device();
  const auto index = static_cast<std::uint64_t>(std::max(device.index, 0));
  if (device.type == kDevices[1]) trailer.device.emplace<1>(index);
  if (device.type == kDevices[2]) trailer.device.emplace<2>(index);
  if (device.type == kDevices[3]) trailer.device.emplace<3>(index);
  return trailer;
}

TensorType checked_type(const TorshTrailer& trailer, std::uint64_t byte_size) {
  TensorType type{dtype_of(trailer), {trailer.shape.begin(), trailer.shape.end()}};
  expect_byte_size(type.dtype, type.shape, byte_size);
  if (type.dtype.id() == DType::kOpaque) type.attributes.dtype_spelling = trailer.dtype;

  const std::uint64_t index = std::visit(
      []<class T>(T held) -> std::uint64_t {
        if constexpr (std::is_integral_v<T>) return held;
        return 0;
      },
      trailer.device);
  if (index > std::numeric_limits<std::int32_t>::max())
    fail(Code::kCorrupt, "no device has the index {}", index);
  type.attributes.saved_on = {kDevices[trailer.device.index()], static_cast<std::int32_t>(index)};
  return type;
}

}  // namespace keg::serial
