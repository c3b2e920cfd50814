#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/blob.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/value.hpp"

namespace keg::formats::native {

/// Where the bytes of one tensor, and of those tied to it, are stored.
struct Stored {
  /// Plain bytes in one piece...
  std::uint64_t offset = 0;
  /// ...or coded chunks, which may be changes to the base's tensor of this name.
  std::vector<engine::Chunk> chunks{};
  std::string base_name{};

  /// Set by `encode_index`: where in the index its record starts, and where plain bytes' checksums belong.
  std::uint32_t record_at = 0;
  std::uint32_t checksums_at = 0;
};

/// Encodes an index, leaving zeros for the checksums of plain bytes. `number_of` is asked once for each
/// tensor of the tree, in order, and gives a position in `stored`. Throws kLimit if the index is too large.
Bytes encode_index(const Value& tree, const Value& metadata, std::span<Stored> stored,
                   const std::function<std::size_t(const Tensor&)>& number_of, const Limits& limits);

}  // namespace keg::formats::native
