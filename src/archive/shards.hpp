#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "archive/recognise.hpp"

// A model split over several files, with a JSON index that says which holds each tensor.
namespace keg::archive {

std::string_view without_byte_order_mark(std::string_view text);

/// Whether a file that starts like this is such an index.
bool is_shard_index(std::string_view head);
Opened open_shards(const io::Reader& index, const ReadOptions& options);

/// Which of the `names` in a folder stands for the folder. Throws if none does, or several might.
std::string main_file(const std::string& folder, const std::vector<std::string>& names);

}  // namespace keg::archive
