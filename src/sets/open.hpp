#pragma once

#include "formats/recognise.hpp"
#include "sets/main_file.hpp"

// Many files as one tree.
namespace keg::sets {

/// Opens a file in any format. One that lists shards, or is the first of several, is opened with them all.
formats::Opened open(const File& file, const ReadOptions& options);

}  // namespace keg::sets
