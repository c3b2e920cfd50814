#include "core/footprint.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/strided.hpp"
#include "core/tensor.hpp"

namespace keg {
namespace {

Footprint origin_of(const Tensor& tensor) {
  const Footprint origin = Tensor::Impl::of(tensor).origin;
  return origin.empty() ? footprint(tensor) : origin;
}

}  // namespace

Footprint footprint(const Tensor& tensor) {
  if (tensor.is_lazy() || tensor.byte_size() == 0) return {};
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.data());
  if (tensor.is_dense()) return {first, first + tensor.byte_size()};
  const auto [lowest, highest] = Runs(tensor).extent();
  return {first + lowest, first + highest};
}

bool share_origin(const Tensor& a, const Tensor& b) { return origin_of(a).overlaps(origin_of(b)); }

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_dense()) return false;
  const Runs runs(tensor);
  std::vector<Runs::Axis> axes = runs.axes();
  std::ranges::sort(axes, {}, [](Runs::Axis axis) { return std::abs(axis.stride); });
  auto reach = static_cast<std::int64_t>(runs.run_bytes());
  bool axes_nest = true;
  for (const auto [count, stride] : axes) {
    axes_nest = axes_nest && std::abs(stride) >= reach;
    reach += std::abs(stride) * static_cast<std::int64_t>(count - 1);
  }
  // As in any slice or permutation of an array, or else as in any broadcast.
  if (axes_nest || static_cast<std::uint64_t>(reach) < tensor.byte_size()) return !axes_nest;
  std::vector<std::int64_t> starts;
  for (std::uint64_t at = 0; at < tensor.byte_size(); at += runs.run_bytes())
    starts.push_back(runs.offset_of(at));
  std::ranges::sort(starts);
  return std::ranges::adjacent_find(starts, [&](std::int64_t a, std::int64_t b) {
           return static_cast<std::uint64_t>(b - a) < runs.run_bytes();
         }) != starts.end();
}

Tensor Tensor::as_copy_of(const Tensor& original) const {
  Tensor copy = *this;
  Impl::edit(copy).origin = origin_of(original);
  return copy;
}

}  // namespace keg
