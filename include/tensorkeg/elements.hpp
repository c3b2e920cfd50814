#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "tensorkeg/tensor.hpp"

#pragma GCC visibility push(default)
// For bindings and tools, which get at single elements: NumPy's subscripts, and packed bits.
namespace keg {

struct Ellipsis {};
struct NewAxis {};
using SubscriptPart = std::variant<std::int64_t, Slice, Ellipsis, NewAxis>;

/// What a subscript picks along one dimension of `size`.
struct Axis {
  std::int64_t size;
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = size;
  /// False if an integer picked it.
  bool kept = true;

  static Axis of(const Slice& slice, std::int64_t size);
  [[nodiscard]] Slice slice() const;
};

struct Picked {
  /// One for each dimension of the tensor.
  std::vector<Axis> axes{};
  /// Of the result.
  Shape shape{};
};

/// Throws kNotFound for an index that is out of range, and kInvalidArgument for too many.
[[nodiscard]] Picked pick(const Shape& shape, std::span<const SubscriptPart> subscript);

/// Calls `visit(i, pattern)` for `count` elements from number `first`, which have 2, 4, 6, 8 or 16 bits each.
template <class Visit>
void for_each_pattern(unsigned bits, const std::byte* data, std::size_t first, std::size_t count,
                      Visit visit) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(data);
  if (bits == 16) {
    const auto* words = reinterpret_cast<const std::uint16_t*>(data);
    for (std::size_t i = 0; i < count; ++i) visit(i, words[first + i]);
  } else if (bits == 8) {
    for (std::size_t i = 0; i < count; ++i) visit(i, bytes[first + i]);
  } else {
    for (std::size_t i = 0, bit = first * bits; i < count; ++i, bit += bits) {
      const unsigned pair = bytes[bit / 8] | bytes[(bit + bits - 1) / 8] << 8;
      visit(i, pair >> bit % 8 & ((1U << bits) - 1));
    }
  }
}

/// The inverse, for under 8 bits: puts the low bits of each of `patterns` end to end.
void pack_patterns(unsigned bits, std::span<const std::byte> patterns, std::byte* out);

}  // namespace keg
#pragma GCC visibility pop
