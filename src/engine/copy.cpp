#include <algorithm>
#include <forward_list>
#include <utility>

#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"
#include "engine/devices.hpp"
#include "engine/read.hpp"

// Filling tensors that exist already.
namespace keg::engine {
namespace {

using Interval = std::pair<const std::byte*, const std::byte*>;

Interval interval_of(const Tensor& tensor) {
  const auto [lowest, highest] = Runs(tensor).extent();
  return {tensor.data() + lowest, tensor.data() + highest};
}

// The tensor in memory at the bottom of a chain of deltas, and whether every link has the same bytes in the
// same places.
struct Root {
  const Tensor* tensor = nullptr;
  bool lines_up = true;
};

Root root_of(const Tensor& delta) {
  Root root;
  const Tensor* link = &delta;
  while (link->is_lazy()) {
    const Tensor::Impl& lazy = Tensor::Impl::of(*link);
    if (!lazy.blob->base || !lazy.blob->base->tensor) return {};
    root.lines_up =
        root.lines_up && link->is_dense() && lazy.offset == 0 && lazy.blob->size == delta.byte_size();
    link = &*lazy.blob->base->tensor;
  }
  if (link != &delta) root.tensor = link;
  return root;
}

// On a device each chunk goes to the host and back, so any strides will do.
bool can_change_in_place(const Tensor& base, const Tensor& to) {
  if (device::is_on_device(to) && base.is_tied_to(to)) return true;
  return base.is_dense() && to.is_dense() && base.data() == to.data();
}

class Destinations {
 public:
  explicit Destinations(std::span<const Copy> copies) {
    for (const Copy& copy : copies) intervals_.push_back(interval_of(copy.to));
    std::ranges::sort(intervals_);
    for (std::size_t i = 1; i < intervals_.size(); ++i) {
      intervals_[i].second = std::max(intervals_[i].second, intervals_[i - 1].second);
    }
  }

  [[nodiscard]] bool overlap(const Tensor& tensor) const {
    const Interval wanted = interval_of(tensor);
    const auto after = std::ranges::lower_bound(intervals_, wanted.second, {}, &Interval::first);
    return after != intervals_.begin() && (after - 1)->second > wanted.first;
  }

 private:
  std::vector<Interval> intervals_;  // by start, each with the furthest end so far
};

void copy_to_dense(std::span<const Copy> copies, bool verify, Control& control) {
  std::vector<Range> ranges;
  ranges.reserve(copies.size());
  for (const auto& [from, to] : copies) {
    if (is_plain_memory(to)) ranges.push_back({&from, 0, from.byte_size(), to.data()});
  }
  read_wholes(std::move(ranges), verify, control);
}

Tensor dense_copy(const Tensor& from, bool verify, Control& control) {
  const Copy copy{from, Tensor::empty(from.dtype(), from.shape())};
  copy_to_dense({&copy, 1}, verify, control);
  return copy.to;
}

void copy_all(std::span<const Copy> copies, bool verify, Control& control) {
  copy_to_dense(copies, verify, control);
  for (const auto& [from, to] : copies) {
    if (!to.is_dense() && !device::is_on_device(to)) copy_elements(dense_copy(from, verify, control), to);
  }
  copy_to_devices(copies, verify, control);
}

}  // namespace

void read_wholes(std::vector<Range> ranges, bool verify, Control& control) {
  constexpr std::uint64_t kWorthThreads = 4 << 20;
  std::forward_list<Tensor> reordered;
  for (Range& range : ranges) {
    if (is_streamable(*range.tensor)) continue;
    if (range.size < kWorthThreads) {
      range.tensor = &reordered.emplace_front(streamable(*range.tensor, verify));
    } else {
      const Tensor in_memory = read_in_stored_order(*range.tensor, verify, control);
      const Range now{&in_memory, 0, std::exchange(range.size, 0), range.to};
      read_ranges({&now, 1}, verify, control);
    }
  }
  read_ranges(ranges, verify, control);
}

void copy(std::span<const Copy> copies, bool verify, Control& control) {
  for (const Copy& copy : copies) {
    if (device::is_on_device(copy.from)) device::expect_usable(copy.from);
    if (device::is_on_device(copy.to)) device::expect_usable(copy.to);
  }
  if (std::ranges::none_of(copies, [](const Copy& copy) { return root_of(copy.from).tensor != nullptr; })) {
    return copy_all(copies, verify, control);
  }

  // A delta whose base is about to be written is applied where it lies, chunk by chunk, if that base is its
  // own destination. Any other is worked out beforehand.
  const Destinations destinations(copies);
  std::vector<Copy> safe(copies.begin(), copies.end());
  bool in_place = false;
  for (Copy& copy : safe) {
    const Root root = root_of(copy.from);
    if (root.tensor == nullptr || !destinations.overlap(*root.tensor)) continue;
    in_place = true;
    if (!root.lines_up || !can_change_in_place(*root.tensor, copy.to)) {
      copy.from = dense_copy(copy.from, true, control);
    }
  }
  if (in_place) {
    std::vector<Tensor> sources;
    sources.reserve(safe.size());
    for (const Copy& copy : safe) sources.push_back(copy.from);
    engine::verify(sources, control);
    // Stopping now would leave tensors that are neither the base nor the result.
    control.forbid_cancelling();
  }
  copy_all(safe, verify, control);
}

}  // namespace keg::engine
