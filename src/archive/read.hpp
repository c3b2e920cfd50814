#pragma once

#include <vector>

#include "engine/read.hpp"

namespace keg::archive {

/// The copies that `read_into` makes, after all its checks of paths, shapes and dtypes.
std::vector<engine::Copy> match_tensors(const Value& source, const Value& destination);

}  // namespace keg::archive
