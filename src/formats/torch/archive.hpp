#pragma once

#include "formats/format.hpp"

// libtorch's keyed archives. GraphBolt keeps a vector of strings K as the keys K/size, K/0, K/1 and so on.
namespace keg::formats::torch {

/// Makes a decoded archive's root a map, and each vector of strings a list.
void finish_archive(Value& tree);

void write_archive(const Value& tree, const WriteOptions& options, const OpenTarget& target);

}  // namespace keg::formats::torch
