#pragma once

#include <string>

#include "tensorkeg/value.hpp"

namespace keg::archive {

/// Throws kBase if the file at `path` is the one that `base` comes from. A base that was not opened by its
/// path is known by its contents: the file is not a delta itself, and has each of its tensors.
void refuse_own_base(const std::string& path, const Value& base);

}  // namespace keg::archive
