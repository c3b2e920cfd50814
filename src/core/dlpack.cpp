#include "tensorkeg/dlpack.hpp"

#include <algorithm>
#include <functional>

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

// DLManagedTensorVersioned, which older headers lack.
struct Versioned {
  static constexpr std::uint64_t kReadOnly = 1;
  static constexpr std::uint64_t kPadded = 4;

  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};

// `release` is armed last, when nothing more can throw.
Tensor adopt(const DLTensor& description, bool writable, std::function<void()> release) {
  struct Owner {
    std::function<void()> release;
    ~Owner() {
      if (release) release();
    }
  };
  const auto owner = std::make_shared<Owner>();
  Tensor tensor = borrow_dlpack(description);
  Tensor::Impl& view = Tensor::Impl::edit(tensor);
  view.owner = owner;
  view.writable = writable;
  owner->release.swap(release);
  return tensor;
}

// Makes f4 elements pairs, if each row is whole bytes.
bool pair_up(Shape& shape, Shape& strides) {
  if (shape.empty() || shape.back() % 2 != 0 || strides.back() != 1) return false;
  const bool is_empty = std::ranges::count(shape, 0) != 0;
  for (std::size_t i = 0; i + 1 < shape.size(); ++i) {
    if (strides[i] % 2 != 0 && shape[i] > 1 && !is_empty) return false;
  }
  shape.back() /= 2;
  for (std::size_t i = 0; i + 1 < shape.size(); ++i) strides[i] /= 2;
  return true;
}

// A managed tensor, and what it points at.
template <class Managed>
struct Exported {
  explicit Exported(Tensor source) : tensor(std::move(source)) {
    const std::optional<DlType> type = to_dl_type(tensor.dtype());
    if (!type || tensor.is_lazy() || Tensor::Impl::of(tensor).big_endian) {
      fail(Code::kUnsupported, "DLPack cannot describe the {} tensor: {}", describe(tensor),
           !type              ? "it has no such type"
           : tensor.is_lazy() ? "read it first"
                              : "it is big-endian, so clone it first");
    }
    const std::uint16_t lanes = tensor.dtype() == DType::kF4E2M1FN && pair_up(shape, strides) ? 2 : 1;
    DLTensor& description = managed.dl_tensor;
    description.data = tensor.data();
    store_number<std::int32_t>(&description.device.device_type, tensor.device().type);
    description.device.device_id = tensor.device().index;
    description.ndim = static_cast<int>(shape.size());
    description.dtype = {type->code, type->bits, lanes};
    description.shape = shape.data();
    description.strides = strides.data();
    managed.manager_ctx = this;
    managed.deleter = [](auto* self) {
      delete static_cast<Exported*>(load_number<Managed>(self).manager_ctx);
    };
  }

  Tensor tensor;
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  Managed managed{};
};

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
  const auto widen = [&](std::int64_t& number) {
    if (__builtin_mul_overflow(number, type.lanes, &number))
      fail(Code::kInvalidArgument, "a size or stride of the DLPack tensor is too large");
  };
  const bool is_row_of_pairs = dtype == DType::kF4E2M1FN && type.lanes == 2 && !shape.empty() &&
                               (layout.strides.empty() || layout.strides.back() == 1 || shape.back() <= 1);
  std::ranges::for_each(layout.strides, widen);
  if (is_row_of_pairs) {
    widen(shape.back());
    if (!layout.strides.empty()) layout.strides.back() = 1;
  } else if (type.lanes > 1) {
    shape.push_back(type.lanes);
    if (!layout.strides.empty()) layout.strides.push_back(1);
  }
  void* data = static_cast<std::byte*>(description.data) + description.byte_offset;
  return Tensor::share(nullptr, data, *dtype, std::move(shape), std::move(layout));
}

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail(Code::kInvalidArgument, "the DLPack tensor is a null pointer");
  return adopt(managed->dl_tensor, true, [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail(Code::kInvalidArgument, "the DLPack tensor is a null pointer");
  // Another major version may have another size.
  if (const auto major = load_number<std::uint32_t>(managed); major != 1) {
    fail(Code::kUnsupported, "the DLPack tensor has major version {}, and this release reads version 1",
         major);
  }
  const auto fields = load_number<Versioned>(managed);
  if ((fields.flags & Versioned::kPadded) != 0 && fields.dl_tensor.dtype.bits < 8) {
    fail(Code::kUnsupported,
         "the DLPack tensor's elements of {} bits are padded to a byte each: pack them first",
         fields.dl_tensor.dtype.bits);
  }
  return adopt(fields.dl_tensor, (fields.flags & Versioned::kReadOnly) == 0,
               [managed, deleter = fields.deleter] {
                 if (deleter != nullptr) deleter(managed);
               });
}

DLManagedTensor* to_dlpack(const Tensor& tensor) { return &(new Exported<DLManagedTensor>(tensor))->managed; }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  Versioned& managed = (new Exported<Versioned>(tensor))->managed;
  managed.major_version = 1;
  managed.minor_version = 1;
  managed.flags = tensor.is_writable() ? 0 : Versioned::kReadOnly;
  return reinterpret_cast<DLManagedTensorVersioned*>(&managed);
}

}  // namespace keg
