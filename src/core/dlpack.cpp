#include "tensorkeg/dlpack.hpp"

#include "core/bytes.hpp"
#include "core/dtype.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"

namespace keg {
namespace {

// Newer headers have device numbers that this one's enum cannot hold.
Device device_of(const DLDevice& device) {
  constexpr std::int32_t kCudaHost = 3;
  constexpr std::int32_t kRocmHost = 11;
  const auto type = load_number<std::int32_t>(&device.device_type);
  if (type == Device::kCpu || type == kCudaHost || type == kRocmHost) return {};
  return {static_cast<Device::Type>(type), device.device_id};
}

}  // namespace

Tensor borrow_dlpack(const DLTensor& description) {
  const DLDataType type = description.dtype;
  const std::optional<DType> dtype = from_dl_type({type.code, type.bits});
  if (!dtype || type.lanes == 0) {
    fail(Code::kUnsupported, "DLPack's type with code {}, {} bits and {} lanes has no dtype", type.code,
         type.bits, type.lanes);
  }
  if (description.ndim < 0 || description.ndim > static_cast<int>(kMaxRank)) {
    fail(description.ndim < 0 ? Code::kInvalidArgument : Code::kLimit, "a tensor cannot have {} dimensions",
         description.ndim);
  }
  Shape shape(description.shape, description.shape + description.ndim);
  MemoryLayout layout{.device = device_of(description.device)};
  if (description.strides != nullptr)
    layout.strides.assign(description.strides, description.strides + description.ndim);
  if (type.lanes > 1) {
    shape.push_back(type.lanes);
    for (std::int64_t& stride : layout.strides) stride *= type.lanes;
    if (!layout.strides.empty()) layout.strides.push_back(1);
  }
  void* data = static_cast<std::byte*>(description.data) + description.byte_offset;
  return Tensor::share(nullptr, data, *dtype, std::move(shape), std::move(layout));
}

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail(Code::kInvalidArgument, "the DLPack tensor is a null pointer");
  // The deleter is armed last, when nothing more can throw.
  struct Owner {
    DLManagedTensor* managed = nullptr;
    ~Owner() {
      if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
    }
  };
  const auto owner = std::make_shared<Owner>();
  Tensor::Impl view = Tensor::Impl::of(borrow_dlpack(managed->dl_tensor));
  view.owner = owner;
  Tensor tensor = Tensor::Impl::make(std::move(view));
  owner->managed = managed;
  return tensor;
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  const std::optional<DlType> type = to_dl_type(tensor.dtype());
  if (!type || tensor.is_lazy() || Tensor::Impl::of(tensor).big_endian) {
    fail(Code::kUnsupported, "DLPack cannot describe the {} tensor: {}", describe(tensor),
         !type              ? "it has no such type"
         : tensor.is_lazy() ? "read it first"
                            : "it is big-endian, so clone it first");
  }
  struct Exported {
    Tensor tensor;
    Shape shape;
    Shape strides;
    DLManagedTensor managed{};
  };
  auto* exported = new Exported{tensor, tensor.shape(), tensor.strides()};
  DLTensor& description = exported->managed.dl_tensor;
  description.data = tensor.data();
  store_number<std::int32_t>(&description.device.device_type, tensor.device().type);
  description.device.device_id = tensor.device().index;
  description.ndim = static_cast<int>(exported->shape.size());
  description.dtype = {type->code, type->bits, 1};
  description.shape = exported->shape.data();
  description.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); };
  return &exported->managed;
}

}  // namespace keg
