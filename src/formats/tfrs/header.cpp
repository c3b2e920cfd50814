#include "formats/tfrs/header.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "serial/size.hpp"

namespace keg::formats::tfrs {
namespace {

// By id, which starts at 1.
constexpr DType::Id kDTypes[] = {DType::kF32,  DType::kF64,  DType::kI32, DType::kI64, DType::kU8,
                                 DType::kI8,   DType::kU16,  DType::kI16, DType::kU32, DType::kU64,
                                 DType::kBool, DType::kBF16, DType::kF16};
// By id, which starts at 0. TenfloweRS's "GPU" is wgpu.
constexpr Device::Type kDevices[] = {Device::kCpu, Device::kWebGpu, Device::kCuda, Device::kRocm,
                                     Device::kMetal};

}  // namespace

serial::TensorType checked_type(const Header& header) {
  if (header.version != kVersion)
    fail(Code::kUnsupported, "expected TFRS version {}, found {}", kVersion, header.version);
  if (header.dtype - 1 >= std::size(kDTypes)) fail(Code::kUnsupported, "unknown dtype id {}", header.dtype);
  if (header.rank > kMostDimensions)
    fail(Code::kCorrupt, "expected a rank of at most {}, found {}", kMostDimensions, header.rank);
  serial::TensorType type{kDTypes[header.dtype - 1],
                          {header.sizes.begin(), header.sizes.begin() + header.rank}};
  serial::expect_byte_size(type.dtype, type.shape, header.byte_size);
  // TenfloweRS accepts any device id.
  if (header.device < std::size(kDevices)) type.attributes.saved_on.type = kDevices[header.device];
  return type;
}

bool has_id(DType dtype) { return std::ranges::count(kDTypes, dtype.id()) != 0; }

Header header_of(const Tensor& tensor) {
  const Device device = tensor.device().type == Device::kCpu ? tensor.attributes().saved_on : tensor.device();
  const auto* known = std::ranges::find(kDevices, device.type);
  Header header{
      .dtype = static_cast<std::uint32_t>(std::ranges::find(kDTypes, tensor.dtype().id()) - kDTypes + 1),
      .device = static_cast<std::uint32_t>(known == std::end(kDevices) ? 0 : known - kDevices),
      .rank = static_cast<std::uint32_t>(tensor.shape().size()),
      .byte_size = tensor.byte_size()};
  std::ranges::copy(tensor.shape(), header.sizes.begin());
  return header;
}

}  // namespace keg::formats::tfrs
