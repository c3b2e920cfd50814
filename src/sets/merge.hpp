#pragma once

#include <string>
#include <vector>

#include "tensorkeg/sharded.hpp"

namespace keg::sets {

/// A piece whose value is a record of this type says that its path is a map, even if it is empty or has a
/// list's keys.
inline constexpr std::string_view kMapType = "tensorkeg.Map";

/// Why the piece is not a value or a box inside its tensor. Empty if it is.
std::string fault_of(const Piece& piece);

/// The tree that sound pieces with lazy tensors make up. A tensor of several pieces is lazy too.
///
/// Throws: Error, with kCorrupt and `name` in front, for a gap, an overlap or pieces that disagree.
Value merge(const std::vector<Piece>& pieces, const std::string& name);

}  // namespace keg::sets
