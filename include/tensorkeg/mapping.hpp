#pragma once

#include <cstdint>
#include <string>

#include "tensorkeg/error.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
// For runtimes that must not copy their weights. Both calls take lazy tensors, from `Archive::tree` or
// `Archive::at`, and throw kInvalidArgument for any other.
namespace keg {

/// Returns `tree` with each tensor, or slice of one, mapped as by the option `mmap`, but never copied. For an
/// input in memory they are views of it. Of the options, `verify`, `threads` and the callbacks apply.
///
/// Lifetime: the tensors stay valid without the Archive.
/// Throws:   Error, with kUnsupported, the tensor and the cause, if one is compressed, a delta, merged from
///           shards, big-endian, not aligned for its dtype, or in an input that cannot be mapped.
[[nodiscard]] Value map_or_fail(Value tree, const ReadOptions& options = {});

/// Where a tensor's bytes lie, dense, row-major and little-endian.
struct Extent {
  /// The path or URL of the input, or of the shard that holds them. For an input that has none, its name.
  std::string file;
  /// From the start of that input: for a descriptor or stream, its position when it was opened.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// For a runtime that reads or maps the bytes by itself. Nothing is read, so nothing is checked: for that,
/// use `Archive::verify`. A tensor with no elements has offset 0.
///
/// Throws: Error, with kUnsupported, the tensor and the cause, if the input does not hold them in one piece.
[[nodiscard]] Extent extent_of(const Tensor& tensor);

}  // namespace keg
#pragma GCC visibility pop
