#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensorkeg/value.hpp"

/// The short way for small messages, which builds no tree and no lazy tensor. Not for users.
///
/// It gives the same bytes and values as the general code, and reports no errors: a call returns false for
/// whatever is large, rare or wrong, and the caller starts again the general way. The calls that a struct
/// makes are inline, so that its names, dtypes and ranks become constants.
namespace keg::direct {

/// What starts each node of an index. docs/format.md is the specification.
enum class Tag : std::uint8_t {
  kNull,
  kFalse,
  kTrue,
  kInt,
  kBigInt,
  kFloat,
  kString,
  kBytes,
  kTensor,
  kTied,
  kList,
  kTuple,
  kMap,
  kRecord,
};

/// Larger containers have a table for finding one child.
inline constexpr std::uint64_t kLargestWithoutTable = 16;

constexpr std::uint64_t to_zigzag(std::int64_t number) {
  return static_cast<std::uint64_t>(number) << 1 ^ number >> 63;
}
constexpr std::int64_t from_zigzag(std::uint64_t number) {
  return static_cast<std::int64_t>(number >> 1 ^ (0 - (number & 1)));
}

// The bounds of the short way.
inline constexpr std::size_t kLargestIndex = 4096;
inline constexpr std::size_t kLargestData = 64 << 10;
inline constexpr std::size_t kMostTensors = 64;
inline constexpr std::size_t kMostDimensions = 8;
inline constexpr std::uint32_t kDeepest = 32;

/// A list, tuple, map or record that a cursor is inside.
struct Container {
  std::uint32_t count = 0;
  std::uint32_t done = 0;
  /// Positions in the index. The table's is 0 if there is none.
  std::uint32_t table = 0;
  std::uint32_t end = 0;
};

/// The bytes of a container's table.
constexpr std::size_t table_size(Tag tag, std::size_t count) {
  return count <= kLargestWithoutTable ? 0 : count * (tag == Tag::kMap ? 8 : 4);
}

}  // namespace keg::direct
