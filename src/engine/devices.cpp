#include "engine/devices.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"

namespace keg::engine {
namespace {

// A read's plan takes 0.04 % of its bytes, so a huge model is planned in parts.
constexpr std::uint64_t kMostPlanned = std::uint64_t{32} << 30;
// The most that is held in host memory of a tensor that is not stored in order.
constexpr std::uint64_t kMostReordered = 64 << 20;

// Asking the driver for memory is slow, so small tensors share slabs.
constexpr std::uint64_t kLargestShared = 1 << 20;
constexpr std::uint64_t kSlabBytes = 16 << 20;
constexpr std::uint64_t kDeviceAlignment = 256;

Range whole(const Tensor& from, const Tensor& to) { return {&from, 0, from.byte_size(), to.data(), &to}; }

void copy_out_of_order(const Tensor& from, const Tensor& to, bool verify, Control& control) {
  if (from.byte_size() <= kMostReordered || is_streamable(from)) {
    const Tensor ordered = is_streamable(from) ? from : read_in_stored_order(from, verify, control);
    const Range range = whole(ordered, to);
    return read_ranges({&range, 1}, verify, control);
  }
  // Halving the axis with the longest steps gives halves that lie apart in the file.
  const Shape strides = from.strides();
  const auto step = [&](std::size_t i) { return from.shape()[i] > 1 ? std::abs(strides[i]) : -1; };
  std::size_t axis = 0;
  for (std::size_t i = 1; i < strides.size(); ++i) {
    if (step(i) > step(axis)) axis = i;
  }
  const std::int64_t middle = from.shape()[axis] / 2;
  std::vector<Slice> slices(axis + 1);
  for (const Slice& half : {Slice{.stop = middle}, Slice{.start = middle}}) {
    slices[axis] = half;
    copy_out_of_order(from.slice(slices), to.slice(slices), verify, control);
  }
}

// Puts the file's name, where there is one, in front of a failure of the device.
template <class Work>
void naming_file(std::span<Tensor* const> tensors, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    const auto lazy = std::ranges::find_if(tensors, &Tensor::is_lazy);
    if (lazy == tensors.end()) throw;
    Tensor::Impl::of(**lazy).blob->reader->fail(error.code(), "{}", error.what());
  }
}

std::optional<Tensor> ask_caller(const Tensor& wanted, const AllocateCallback& allocate) {
  std::optional<Tensor> given = allocate ? allocate(wanted) : std::nullopt;
  if (given && (given->dtype() != wanted.dtype() || given->shape() != wanted.shape() ||
                (!given->is_writable() && given->byte_size() != 0))) {
    fail(Code::kInvalidArgument, "the option `allocate` must give a writable {} tensor, but gave a {}{} one",
         describe(wanted), given->is_writable() ? "" : "read-only ", describe(*given));
  }
  return given;
}

// Replaces each tensor with one of its dtype and shape in new memory.
void allocate_on(Device device, std::span<Tensor* const> tensors) {
  device::Driver& driver = device::driver_for(device);
  std::uint64_t small_bytes = 0;
  for (const Tensor* tensor : tensors) {
    if (tensor->byte_size() <= kLargestShared) small_bytes += round_up(tensor->byte_size(), kDeviceAlignment);
  }
  std::shared_ptr<std::byte> slab;
  std::span<std::byte> spare;
  for (Tensor* tensor : tensors) {
    const std::uint64_t size = round_up(tensor->byte_size(), kDeviceAlignment);
    std::shared_ptr<std::byte> memory;
    if (size > kLargestShared) {
      memory = driver.allocate(device, size);
    } else if (size != 0) {
      if (size > spare.size()) {
        const std::uint64_t slab_bytes = std::min(small_bytes, kSlabBytes);
        slab = driver.allocate(device, slab_bytes);
        spare = {slab.get(), slab_bytes};
      }
      memory = {slab, spare.data()};
      spare = spare.subspan(size);
      small_bytes -= size;
    }
    *tensor = Tensor::share(memory, memory.get(), tensor->dtype(), tensor->shape(), {.device = device});
  }
}

}  // namespace

std::vector<std::optional<Tensor>> choose_memory(std::span<Tensor* const> tensors,
                                                 const ReadOptions& options) {
  const bool on_device = options.device.type != Device::kCpu;
  if (on_device) naming_file(tensors, [&] { device::driver_for(options.device).expect(options.device); });
  std::vector<std::optional<Tensor>> chosen(tensors.size());
  std::vector<Tensor*> ours;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (device::is_on_device(*tensors[i])) continue;
    chosen[i] = ask_caller(*tensors[i], options.allocate);
    if (!chosen[i] && on_device) ours.push_back(&chosen[i].emplace(*tensors[i]));
  }
  if (on_device) naming_file(tensors, [&] { allocate_on(options.device, ours); });
  return chosen;
}

void place(std::span<Tensor* const> tensors, const ReadOptions& options, Control& control) {
  if (options.device.type == Device::kCpu && !options.allocate) return;
  const std::vector<std::size_t> first = first_tied(tensors);
  std::vector<Tensor*> distinct;
  std::vector<std::size_t> numbers(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    numbers[i] = first[i] == i ? distinct.size() : numbers[first[i]];
    if (first[i] == i) distinct.push_back(tensors[i]);
  }
  const std::vector<std::optional<Tensor>> chosen = choose_memory(distinct, options);

  std::vector<Copy> copies;
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    if (chosen[i] && chosen[i]->byte_size() != 0) copies.push_back({*distinct[i], *chosen[i]});
  }
  copy(copies, options.verify, control);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (chosen[numbers[i]]) *tensors[i] = with_attributes_of(*tensors[i], *chosen[numbers[i]]);
  }
}

void copy_to_devices(std::span<const Copy> copies, bool verify, Control& control) {
  std::vector<Range> ranges;
  std::uint64_t planned = 0;
  const auto read_planned = [&] {
    if (!ranges.empty()) read_ranges(ranges, verify, control);
    ranges.clear();
    planned = 0;
  };
  for (const auto& [from, to] : copies) {
    if (!device::is_on_device(to)) continue;
    if (!is_streamable(from)) {
      copy_out_of_order(from, to, verify, control);
      continue;
    }
    ranges.push_back(whole(from, to));
    planned += from.byte_size();
    if (planned >= kMostPlanned) read_planned();
  }
  read_planned();
}

}  // namespace keg::engine
