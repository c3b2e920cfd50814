#pragma once

#include "tensorkeg/options.hpp"
#include "tensorkeg/store.hpp"

namespace keg::archive {

/// Throws kBase if the file at `location` may be one that `options.base` comes from. A base that was not
/// opened by its path is compared with the file's contents: as far as `tree` needs it, unless that is null.
void refuse_own_base(const Location& location, const WriteOptions& options, const Value* tree);

}  // namespace keg::archive
