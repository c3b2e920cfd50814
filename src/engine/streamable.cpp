#include <algorithm>
#include <numeric>

#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "io/memory.hpp"

// Lazy tensors whose elements are not stored in order: transposed, reversed, repeated or byte-swapped.
namespace keg::engine {
namespace {

// The view's distinct elements, with its dimensions flipped and sorted so that offsets rise if they can, and
// how to see the view in a dense copy of that.
struct Straightened {
  Tensor::Impl stored;
  Shape strides;
  std::int64_t first = 0;  // in elements
};

Straightened straighten(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Shape strides = tensor.strides();
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && strides[i] != 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return std::abs(strides[i]); });

  Straightened result{Tensor::Impl::of(tensor), Shape(shape.size())};
  result.stored.big_endian = false;
  result.stored.offset += Runs(tensor).extent().first;
  result.stored.shape.clear();
  result.stored.strides.clear();
  for (const std::size_t i : order) {
    result.stored.shape.push_back(shape[i]);
    result.stored.strides.push_back(std::abs(strides[i]));
  }
  const Shape dense = dense_strides(result.stored.shape);
  for (std::size_t k = 0; k < order.size(); ++k) {
    const std::size_t i = order[k];
    result.strides[i] = strides[i] < 0 ? -dense[k] : dense[k];
    if (strides[i] < 0) result.first += dense[k] * (shape[i] - 1);
  }
  return result;
}

}  // namespace

bool is_streamable(const Tensor& tensor) {
  if (!tensor.is_lazy() || tensor.is_dense() || tensor.byte_size() == 0) return true;
  return !Tensor::Impl::of(tensor).big_endian && Runs(tensor).ascends();
}

Tensor read_in_stored_order(const Tensor& tensor, bool verify, Control& control) {
  const Tensor::Impl& view = Tensor::Impl::of(tensor);
  const DType dtype = tensor.dtype();
  Straightened straight = straighten(tensor);
  Tensor stored = Tensor::Impl::make(straight.stored);
  std::int64_t first = straight.first / dtype.block_elements() * dtype.block_bytes();
  if (!is_streamable(stored)) {
    // Overlapping windows: take every byte between the view's ends.
    const auto [lowest, highest] = Runs(tensor).extent();
    stored = lazy_tensor(view.blob, DType::kU8, {highest - lowest}, {.offset = view.offset + lowest});
    straight.strides = tensor.strides();
    first = -lowest;
  }
  const std::uint64_t size = stored.byte_size();
  const std::shared_ptr<std::byte> memory = io::allocate({&size, 1})[0];
  const Range range{&stored, 0, size, memory.get()};
  read_ranges({&range, 1}, verify, control, true);
  return Tensor::share(memory, memory.get() + first, dtype, tensor.shape(),
                       {straight.strides, view.big_endian});
}

Tensor streamable(const Tensor& tensor) {
  if (device::is_on_device(tensor)) device::expect_usable(tensor);
  if (is_streamable(tensor)) return tensor;
  const auto reorder = [tensor](std::uint64_t /*offset*/, std::span<std::byte> out, bool verify) {
    Control serial;
    copy_out(read_in_stored_order(tensor, verify, serial), 0, out);
  };
  auto blob = derived_blob({.inputs = {tensor}, .make = reorder, .is_whole = true},
                           Tensor::Impl::of(tensor).blob->name, tensor.byte_size());
  return lazy_tensor(std::move(blob), tensor.dtype(), tensor.shape());
}

}  // namespace keg::engine
