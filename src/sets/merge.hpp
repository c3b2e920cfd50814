#pragma once

#include <string>
#include <vector>

#include "tensorkeg/sharded.hpp"

namespace keg::sets {

/// Why the piece is not a value or a box inside its tensor. Empty if it is.
std::string fault_of(const Piece& piece);

/// The tree that sound pieces with lazy tensors make up. A tensor of several pieces is lazy too.
///
/// Throws: Error, with kCorrupt and `name` in front, for a gap, an overlap or pieces that disagree.
Value merge(const std::vector<Piece>& pieces, const std::string& name);

}  // namespace keg::sets
