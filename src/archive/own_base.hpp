#pragma once

#include <string>

#include "tensorkeg/options.hpp"

namespace keg::archive {

/// Throws kBase if the file at `path` may be one that `options.base` comes from. A base that was not opened
/// by its path is compared with the file's contents: as far as `tree` needs it, unless that is null.
void refuse_own_base(const std::string& path, const WriteOptions& options, const Value* tree);

}  // namespace keg::archive
