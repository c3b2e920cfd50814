#pragma once

#include "formats/recognise.hpp"
#include "sets/file.hpp"

// Many files as one tree.
namespace keg::sets {

/// The file that stands for a folder. Throws if none does, or several might.
File main_file(const Location& folder);

/// Opens a file in any format. An index or a manifest of shards is opened with all its shards.
formats::Opened open(const File& file, const ReadOptions& options);

}  // namespace keg::sets
