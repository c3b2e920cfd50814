#pragma once

#include "sets/file.hpp"

namespace keg::sets {

/// The file that stands for a folder. Throws if none does, or several might.
File main_file(const Location& folder);

/// For a caller that wants a checkpoint of `save_shard`: the manifest in `folder`, whatever model has been
/// exported beside it. Otherwise `folder` itself.
Location manifest_in(const Location& folder);

}  // namespace keg::sets
