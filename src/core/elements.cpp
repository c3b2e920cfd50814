#include "tensorkeg/elements.hpp"

#include <algorithm>

#include "core/tensor.hpp"
#include "core/text.hpp"

namespace keg {

Axis Axis::of(const Slice& slice, std::int64_t size) {
  const std::int64_t step = std::clamp(slice.step, -size - 1, size + 1);
  if (step == 0) fail(Code::kInvalidArgument, "a slice's step cannot be 0");
  const std::int64_t low = step < 0 ? -1 : 0;
  const std::int64_t high = size + low;
  const auto place = [&](std::int64_t at) { return std::clamp(at < 0 ? at + size : at, low, high); };
  const std::int64_t start = slice.start ? place(*slice.start) : step < 0 ? high : low;
  const std::int64_t stop = slice.stop ? place(*slice.stop) : step < 0 ? low : high;
  const std::int64_t distance = step < 0 ? start - stop : stop - start;
  const std::int64_t count = distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1;
  return {size, count > 0 ? start : 0, count > 1 ? step : 1, count};
}

Slice Axis::slice() const {
  const std::int64_t stop = count == 0 ? start : start + (count - 1) * step + (step < 0 ? -1 : 1);
  return {start, stop < 0 ? std::nullopt : std::optional(stop), step};
}

Picked pick(const Shape& shape, std::span<const SubscriptPart> subscript) {
  const auto count = [&]<class Kind>(Kind /*kind*/) -> std::size_t {
    return std::ranges::count_if(
        subscript, [](const SubscriptPart& part) { return std::holds_alternative<Kind>(part); });
  };
  const std::size_t used = count(std::int64_t{}) + count(Slice{});
  if (used > shape.size())
    fail(Code::kInvalidArgument, "{} indices are too many for shape {}", used, to_string(shape));
  if (count(Ellipsis{}) > 1) fail(Code::kInvalidArgument, "a subscript can have only one ellipsis");

  Picked picked;
  const auto add = [&](const Slice& slice) {
    picked.shape.push_back(picked.axes.emplace_back(Axis::of(slice, shape[picked.axes.size()])).count);
  };
  for (const SubscriptPart& part : subscript) {
    if (const auto* slice = std::get_if<Slice>(&part)) {
      add(*slice);
    } else if (const auto* index = std::get_if<std::int64_t>(&part)) {
      const std::int64_t size = shape[picked.axes.size()];
      if (*index < -size || *index >= size)
        fail(Code::kNotFound, "index {} is outside a dimension of size {}", *index, size);
      picked.axes.push_back(
          {.size = size, .start = *index < 0 ? *index + size : *index, .count = 1, .kept = false});
    } else if (std::holds_alternative<NewAxis>(part)) {
      picked.shape.push_back(1);
    } else {
      for (std::size_t i = used; i < shape.size(); ++i) add({});
    }
  }
  while (picked.axes.size() < shape.size()) add({});
  return picked;
}

void pack_patterns(unsigned bits, std::span<const std::byte> patterns, std::byte* out) {
  // Eight elements make whole bytes.
  for (std::size_t at = 0; at < patterns.size(); at += 8) {
    const std::size_t count = std::min<std::size_t>(patterns.size() - at, 8);
    std::uint64_t word = 0;
    for (std::size_t i = 0; i < count; ++i)
      word |= (std::to_integer<std::uint64_t>(patterns[at + i]) & ((1U << bits) - 1)) << i * bits;
    for (std::size_t done = 0; done < count * bits; done += 8) *out++ = static_cast<std::byte>(word >> done);
  }
}

}  // namespace keg
