#pragma once

#include <string_view>
#include <vector>

#include "formats/flat.hpp"
#include "io/reader.hpp"

// How .keg shards, which hold named tensors, keep the rest of a tree. docs/format.md is its specification.
namespace keg::sets {

/// The metadata key, in the first shard, of the tree with a reference in the place of each tensor.
inline constexpr std::string_view kOutlineKey = "tensorkeg.outline";

/// Puts the tensors into `tensors`, under their joined paths. Null if those alone give the tree back.
Value outline_of(const Value& tree, std::vector<formats::Named>& tensors);

/// The reverse, from a map of tensors. Throws, naming `index`, unless each is referred to once.
Value fill_outline(Value outline, const Map& tensors, const io::Reader& index);

}  // namespace keg::sets
