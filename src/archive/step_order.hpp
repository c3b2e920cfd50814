#pragma once

#include <string>
#include <vector>

// Ordering checkpoints by their names.
namespace keg::archive {

/// Numbers of any length, each as its count of digits and the digits. Later checkpoints have greater ones.
using Rank = std::vector<std::pair<std::size_t, std::string>>;

/// The rank of each name. One that is empty is no step of the run, as "model-fp16" is beside "epoch-9".
/// Throws kInvalidArgument, with `folder` in front, if they have no one order.
std::vector<Rank> ranks_of(const std::vector<std::string>& names, const std::string& folder);

}  // namespace keg::archive
