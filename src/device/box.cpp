#include "device/box.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace keg::device {

Box::Box(const Runs& runs, std::uint64_t position, std::uint64_t most) : lowest_(runs.offset_of(position)) {
  // Whole axes from the innermost outwards, and then as much of one more as fits.
  std::vector<Runs::Axis> box{{runs.run_bytes(), 1}};
  box.insert(box.end(), runs.axes().begin(), runs.axes().end());
  for (std::size_t i = 0; i < box.size(); ++i) {
    const std::uint64_t whole = box[i].count;
    box[i].count = std::min(whole - position / size_ % whole, most / size_);
    size_ *= box[i].count;
    if (box[i].count != whole) box.resize(i + 1);
  }

  std::vector<std::size_t> order(box.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return std::abs(box[i].stride); });

  Shape shape(box.size());
  Shape staged_strides(box.size());
  std::int64_t staged_stride = 1;
  axes_ = {{1, 1}};
  for (const std::size_t i : order) {
    const auto [count, stride] = box[i];
    const auto last = static_cast<std::int64_t>(count - 1);
    shape[box.size() - 1 - i] = last + 1;
    if (last == 0 || stride == 0) continue;
    staged_strides[box.size() - 1 - i] = stride < 0 ? -staged_stride : staged_stride;
    if (stride < 0) {
      lowest_ += stride * last;
      first_staged_ += staged_stride * last;
    }
    staged_stride *= last + 1;
    if (Runs::Axis& inner = axes_.back();
        std::abs(stride) == inner.stride * static_cast<std::int64_t>(inner.count)) {
      inner.count *= count;
    } else {
      axes_.push_back({count, std::abs(stride)});
    }
  }
  staged_ = Runs(DType::kU8, shape, staged_strides);
}

void Box::add_copies(std::byte* data, std::byte* staged, std::vector<Rows>& copies) const {
  // One copy covers the rows along one axis: the longest, since each copy costs microseconds.
  const std::uint64_t width = axes_[0].count;
  std::size_t along = 0;
  Rows first{data + lowest_, staged, width, 1, width, width};
  std::vector<std::uint64_t> staged_strides(axes_.size(), 1);
  for (std::size_t i = 1; i < axes_.size(); ++i) {
    staged_strides[i] = staged_strides[i - 1] * axes_[i - 1].count;
    const auto pitch = static_cast<std::uint64_t>(axes_[i].stride);
    if (pitch < width || axes_[i].count <= first.count) continue;
    along = i;
    first = {first.device, first.pinned, width, axes_[i].count, pitch, staged_strides[i]};
  }

  const std::size_t start = copies.size();
  copies.push_back(first);
  for (std::size_t i = 1; i < axes_.size(); ++i) {
    if (i == along) continue;
    const std::size_t end = copies.size();
    for (std::uint64_t step = 1; step < axes_[i].count; ++step) {
      for (std::size_t k = start; k < end; ++k) {
        Rows next = copies[k];
        next.device += step * axes_[i].stride;
        next.pinned += step * staged_strides[i];
        copies.push_back(next);
      }
    }
  }
}

void Box::to_dense(const std::byte* staged, std::byte* dense) const {
  staged_.gather(staged + first_staged_, 0, {dense, size_});
}

void Box::to_staged(const std::byte* dense, std::byte* staged) const {
  staged_.scatter(staged + first_staged_, 0, {dense, size_});
}

}  // namespace keg::device
