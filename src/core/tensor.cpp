#include "core/tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "core/once.hpp"
#include "core/strided.hpp"
#include "core/text.hpp"
#include "tensorkeg/elements.hpp"

namespace keg {
namespace {

void expect_in_cpu_memory(const Tensor& tensor) {
  if (tensor.is_lazy()) {
    fail(Code::kInvalidArgument, "the {} tensor is still in its file: pass it to keg::read first",
         describe(tensor));
  }
  if (tensor.device().type != Device::kCpu) {
    fail(Code::kInvalidArgument, "the {} tensor is on {}, not in CPU memory", describe(tensor),
         to_string(tensor.device()));
  }
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Formats and copies then keep the device by keeping the attributes.
void record_device(Tensor::Impl& impl) {
  if (impl.device.type == Device::kCpu) return;
  if (impl.attributes && impl.attributes->saved_on == impl.device) return;
  Attributes attributes = impl.attributes ? *impl.attributes : Attributes();
  attributes.saved_on = impl.device;
  impl.attributes = std::make_shared<const Attributes>(std::move(attributes));
}

}  // namespace

std::optional<std::uint64_t> dense_size(DType dtype, const Shape& shape) {
  if (shape.size() > kMaxRank) return {};
  // Sizes of 0 are left out of the product, so that strides cannot overflow either.
  constexpr __uint128_t kTooLarge = std::uint64_t{1} << 62;
  __uint128_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    empty = empty || size == 0;
    count *= static_cast<std::uint64_t>(size == 0 ? 1 : size);
    if (size < 0 || count >= kTooLarge) return {};
  }
  if (count * dtype.block_bytes() >= kTooLarge) return {};
  const std::uint64_t block = dtype.block_elements();
  if (dtype.family() == DType::Family::kQuantised && (shape.empty() || shape.back() % block != 0)) return {};
  return empty ? 0 : (static_cast<std::uint64_t>(count) * dtype.block_bytes() + block - 1) / block;
}

std::string too_many_dimensions() {
  return fmt::format("it has more than {} dimensions (the limit)", kMaxRank);
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;)
    strides[i - 1] = strides[i] * std::max<std::int64_t>(shape[i], 1);
  return strides;
}

std::shared_ptr<const Attributes> share_attributes(Attributes attributes) {
  const auto& common = once([] {
    return std::array<Attributes, 3>{{{.framework = Framework::kTorch},
                                      {.framework = Framework::kNumpy},
                                      {.framework = Framework::kTorch, .requires_grad = true}}};
  });
  const auto* found = std::ranges::find(common, attributes);
  if (found != common.end()) return {std::shared_ptr<const Attributes>(), found};
  return std::make_shared<const Attributes>(std::move(attributes));
}

Tensor Tensor::Impl::make(Impl impl) {
  if (impl.shape.size() > kMaxRank) fail(Code::kLimit, "{}", too_many_dimensions());
  const auto size = dense_size(impl.dtype, impl.shape);
  if (!size)
    fail(Code::kInvalidArgument, "no {} tensor can have shape {}", impl.dtype.name(), to_string(impl.shape));
  impl.byte_size = *size;
  if (!impl.strides.empty()) {
    if (impl.strides.size() != impl.shape.size()) {
      fail(Code::kInvalidArgument, "strides {} do not go with shape {}", to_string(impl.strides),
           to_string(impl.shape));
    }
    if (Runs(impl.dtype, impl.shape, impl.strides).is_one_run()) impl.strides.clear();
  }
  impl.big_endian = impl.big_endian && impl.dtype.alignment() > 1;
  if (impl.big_endian && impl.dtype.block_elements() > 1) {
    fail(Code::kInvalidArgument, "the bytes of {} blocks cannot be swapped", impl.dtype.name());
  }
  record_device(impl);
  return Tensor(std::make_shared<Impl>(std::move(impl)));
}

Tensor::Impl& Tensor::Impl::edit(Tensor& tensor) {
  if (tensor.impl_.use_count() != 1) tensor.impl_ = std::make_shared<Impl>(*tensor.impl_);
  // Unlike use_count, this copy of the pointer synchronises with a thread that has just dropped its own.
  return *std::const_pointer_cast<Impl>(tensor.impl_);
}

Tensor::Impl& Tensor::Impl::renew(Tensor& tensor) {
  if (tensor.impl_.use_count() != 1) {
    tensor.impl_ = std::make_shared<Impl>();
    return const_cast<Impl&>(*tensor.impl_);
  }
  Impl& impl = edit(tensor);
  return impl = {.shape = std::move(impl.shape)};
}

void put_in_memory(Tensor& lazy, std::byte* data, std::shared_ptr<const void> owner, bool writable,
                   Shape strides) {
  Tensor::Impl& impl = Tensor::Impl::edit(lazy);
  impl = {.dtype = impl.dtype,
          .shape = std::move(impl.shape),
          .strides = std::move(strides),
          .writable = writable,
          .byte_size = impl.byte_size,
          .data = data,
          .owner = std::move(owner),
          .attributes = std::move(impl.attributes)};
}

Tensor with_attributes_of(const Tensor& original, Tensor memory) {
  Tensor::Impl& impl = Tensor::Impl::edit(memory);
  impl.attributes = Tensor::Impl::of(original).attributes;
  record_device(impl);
  return memory;
}

Tensor::Tensor() {
  // Not counted, so that making one costs no atomic operation.
  const Impl& empty = once([] { return Impl{.shape = {0}}; });
  impl_ = std::shared_ptr<const Impl>(std::shared_ptr<const Impl>(), &empty);
}

Tensor Tensor::empty(DType dtype, Shape shape) {
  constexpr std::uint64_t kAlignment = 64;
  const std::uint64_t size = dense_size(dtype, shape).value_or(0);
  void* memory = std::aligned_alloc(kAlignment, (size / kAlignment + 1) * kAlignment);
  if (memory == nullptr) {
    fail(Code::kLimit, "out of memory: a {} {} tensor takes {} bytes", dtype.name(), to_string(shape), size);
  }
  return share(std::shared_ptr<void>(memory, std::free), memory, dtype, std::move(shape));
}

static Tensor view_of(std::shared_ptr<const void> owner, const void* data, bool writable, DType dtype,
                      Shape shape, MemoryLayout layout) {
  Tensor tensor = Tensor::Impl::make({.dtype = dtype,
                                      .shape = std::move(shape),
                                      .strides = std::move(layout.strides),
                                      .big_endian = layout.big_endian,
                                      .writable = writable,
                                      .device = layout.device,
                                      .data = static_cast<std::byte*>(const_cast<void*>(data)),
                                      .owner = std::move(owner)});
  if (data == nullptr && tensor.byte_size() != 0) {
    fail(Code::kInvalidArgument, "the data of a {} tensor is a null pointer", describe(tensor));
  }
  return tensor;
}

Tensor Tensor::share(std::shared_ptr<const void> owner, void* data, DType dtype, Shape shape,
                     MemoryLayout layout) {
  return view_of(std::move(owner), data, true, dtype, std::move(shape), std::move(layout));
}

Tensor Tensor::share(std::shared_ptr<const void> owner, const void* data, DType dtype, Shape shape,
                     MemoryLayout layout) {
  return view_of(std::move(owner), data, false, dtype, std::move(shape), std::move(layout));
}

void Tensor::expect_bytes(std::size_t size) const {
  if (size != byte_size()) {
    fail(Code::kInvalidArgument, "a {} tensor takes {} bytes, but the span has {}", describe(*this),
         byte_size(), size);
  }
}

DType Tensor::dtype() const noexcept { return impl_->dtype; }
const Shape& Tensor::shape() const& noexcept { return impl_->shape; }
Shape Tensor::strides() const { return impl_->strides.empty() ? dense_strides(shape()) : impl_->strides; }
Device Tensor::device() const noexcept { return impl_->device; }
std::uint64_t Tensor::byte_size() const noexcept { return impl_->byte_size; }
bool Tensor::is_dense() const noexcept { return impl_->strides.empty() && !impl_->big_endian; }
bool Tensor::is_lazy() const noexcept { return impl_->blob != nullptr; }
bool Tensor::is_writable() const noexcept { return impl_->writable; }
std::byte* Tensor::data() const noexcept { return impl_->data; }

const Attributes& Tensor::attributes() const& noexcept {
  return impl_->attributes ? *impl_->attributes : once([] { return Attributes(); });
}

std::uint64_t Tensor::element_count() const noexcept {
  std::uint64_t count = 1;
  for (const std::int64_t size : shape()) count *= size;
  return count;
}

std::span<const std::byte> Tensor::bytes() const& {
  expect_in_cpu_memory(*this);
  if (!is_dense())
    fail(Code::kInvalidArgument, "the {} tensor is not dense: clone it first", describe(*this));
  return {data(), byte_size()};
}

void* Tensor::typed_data(DType wanted, bool for_writing) const {
  if (wanted != dtype())
    fail(Code::kMismatch, "expected {}, found a {} tensor", wanted.name(), describe(*this));
  if (reinterpret_cast<std::uintptr_t>(bytes().data()) % wanted.alignment() != 0) {
    fail(Code::kInvalidArgument, "the {} tensor is not aligned: clone it first", describe(*this));
  }
  if (for_writing && !is_writable() && byte_size() != 0) {
    fail(Code::kInvalidArgument, "the {} tensor is read-only: ask for const values", describe(*this));
  }
  return data();
}

Tensor Tensor::slice(const std::vector<Slice>& slices) const {
  if (slices.size() > shape().size()) {
    fail(Code::kInvalidArgument, "{} slices are too many for a {} tensor", slices.size(), describe(*this));
  }
  Impl view = *impl_;
  view.strides = strides();
  std::int64_t first = 0;
  for (std::size_t i = 0; i < slices.size(); ++i) {
    const Axis axis = Axis::of(slices[i], shape()[i]);
    view.shape[i] = axis.count;
    first += axis.start * view.strides[i];
    view.strides[i] *= axis.step;
  }
  if (dense_size(dtype(), view.shape) != 0) {
    const std::int64_t block = dtype().block_elements();
    if (first % block != 0) {
      fail(Code::kInvalidArgument, "{} is stored in blocks of {} elements, which a slice cannot split",
           dtype().name(), block);
    }
    const std::int64_t skipped = first / block * dtype().block_bytes();
    if (is_lazy()) {
      view.offset += skipped;
    } else {
      view.data += skipped;
    }
  }
  Tensor result = Impl::make(std::move(view));
  if (result.element_count() % dtype().block_elements() != 0 && result.element_count() != element_count()) {
    fail(Code::kInvalidArgument, "{} is stored in blocks of {} elements, which a slice cannot split",
         dtype().name(), dtype().block_elements());
  }
  return result;
}

Tensor Tensor::reshape(Shape new_shape) const {
  Impl view = *impl_;
  view.shape = std::move(new_shape);
  if (!view.strides.empty()) {
    if (without_ones(view.shape) != without_ones(shape())) {
      fail(Code::kInvalidArgument, "the {} tensor is not dense, so it cannot take shape {}", describe(*this),
           to_string(view.shape));
    }
    view.strides.assign(view.shape.size(), 0);
    for (std::size_t to = 0, from = 0; to < view.shape.size(); ++to) {
      if (view.shape[to] == 1) continue;
      while (shape()[from] == 1) ++from;
      view.strides[to] = impl_->strides[from++];
    }
  }
  Tensor result = Impl::make(std::move(view));
  if (result.element_count() != element_count()) {
    fail(Code::kInvalidArgument, "a {} tensor cannot take shape {}", describe(*this),
         to_string(result.shape()));
  }
  return result;
}

Tensor Tensor::with_attributes(Attributes attributes) const& {
  return Tensor(*this).with_attributes(std::move(attributes));
}

Tensor Tensor::with_attributes(Attributes attributes) && {
  Impl& view = Impl::edit(*this);
  view.attributes = share_attributes(std::move(attributes));
  record_device(view);
  return std::move(*this);
}

Tensor Tensor::with_stream(void* stream) const {
  Tensor view = *this;
  Impl::edit(view).stream = stream;
  return view;
}

Tensor Tensor::clone() const {
  expect_in_cpu_memory(*this);
  Impl copy = *empty(dtype(), shape()).impl_;
  copy.attributes = impl_->attributes;
  copy_out(*this, 0, {copy.data, copy.byte_size});
  return Impl::make(std::move(copy));
}

bool Tensor::has_dtype_of(const Tensor& other) const noexcept {
  if (dtype() != other.dtype()) return false;
  const std::string& ours = attributes().dtype_spelling;
  const std::string& theirs = other.attributes().dtype_spelling;
  // Plain bytes have no spelling, and go with anything.
  return dtype().family() != DType::Family::kOpaque || ours.empty() || theirs.empty() || ours == theirs;
}

bool Tensor::is_tied_to(const Tensor& other) const noexcept {
  const Impl& a = *impl_;
  const Impl& b = *other.impl_;
  return a.byte_size != 0 && a.data == b.data && a.blob == b.blob && a.offset == b.offset &&
         a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides && a.big_endian == b.big_endian &&
         a.device == b.device;
}

std::size_t Tied::operator()(const Tensor& tensor) const noexcept {
  const Tensor::Impl& impl = Tensor::Impl::of(tensor);
  const void* place = impl.blob ? static_cast<const void*>(impl.blob.get()) : impl.data;
  std::size_t hash = reinterpret_cast<std::uintptr_t>(place) + impl.offset;
  for (const Shape* numbers : {&impl.shape, &impl.strides}) {
    for (const std::int64_t number : *numbers) hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15 + number;
  }
  return hash;
}

std::vector<std::size_t> first_tied(std::span<const Tensor* const> tensors) {
  if (tensors.size() <= 1) return std::vector<std::size_t>(tensors.size());
  // An open-addressed table of positions plus one: a node for each of a million tensors would be felt.
  const int bits = std::bit_width(2 * tensors.size());
  std::vector<std::size_t> table(std::size_t{1} << bits);
  std::vector<std::size_t> first(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    first[i] = i;
    if (tensors[i]->byte_size() == 0) continue;
    std::size_t at = Tied()(*tensors[i]) * 0xd6e8feb86659fd93 >> (64 - bits);
    while (table[at] != 0 && !tensors[table[at] - 1]->is_tied_to(*tensors[i])) at = (at + 1) % table.size();
    if (table[at] == 0) table[at] = i + 1;
    first[i] = table[at] - 1;
  }
  return first;
}

// The pragma in the header does not reach a friend.
[[gnu::visibility("default")]] bool operator==(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  const Tensor left = a.is_dense() ? a : a.clone();
  const Tensor right = b.is_dense() ? b : b.clone();
  return as_text(left.bytes()) == as_text(right.bytes());
}

std::string describe(const Tensor& tensor) {
  const std::string& spelling = tensor.attributes().dtype_spelling;
  const bool is_spelled = tensor.dtype().family() == DType::Family::kOpaque && !spelling.empty();
  return tensor.dtype().name() + (is_spelled ? " " + quote(spelling) : "") + " " + to_string(tensor.shape());
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (std::size_t i = 0; i < std::min(shape.size(), kMaxRank); ++i) {
    text += (i == 0 ? "" : ", ") + std::to_string(shape[i]);
  }
  return text + (shape.size() > kMaxRank ? ", ...]" : "]");
}

std::string to_string(Device device) {
  constexpr std::pair<Device::Type, const char*> kNames[] = {{Device::kCuda, "cuda"},
                                                             {Device::kOpenCl, "opencl"},
                                                             {Device::kMetal, "metal"},
                                                             {Device::kRocm, "rocm"},
                                                             {Device::kWebGpu, "webgpu"}};
  if (device.type == Device::kCpu) return "cpu";
  for (const auto& [type, name] : kNames) {
    if (type == device.type) return fmt::format("{}:{}", name, device.index);
  }
  return fmt::format("device{}:{}", static_cast<int>(device.type), device.index);
}

}  // namespace keg
