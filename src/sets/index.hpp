#pragma once

#include <string_view>

#include "formats/recognise.hpp"
#include "sets/file.hpp"

// A model split over several files, with a JSON index that says which holds each tensor.
namespace keg::sets {

/// Whether a file that starts like this is such an index.
bool is_shard_index(std::string_view head);
/// Each file that it lists, once.
std::vector<std::string> shards_in_index(const io::Reader& index, const Limits& limits);
formats::Opened open_index(const File& index, const ReadOptions& options);

}  // namespace keg::sets
