#pragma once

#include "archive/edit.hpp"
#include "archive/names.hpp"

namespace keg::archive {

/// Reads the tensors a few at a time, and puts in the place of each what `options.transform` gives for it.
void transform_all(std::vector<Leaf>& leaves, const ReadOptions& options, const std::string& file,
                   Results results);

}  // namespace keg::archive
