#pragma once

#include "formats/zip/writer.hpp"

namespace keg::formats::torch {

/// Writes a file that `torch.load(weights_only=True)` opens.
void save(const Value& tree, const WriteOptions& options, const OpenTarget& target);

/// The entry that holds the options' metadata, if there is any.
std::vector<zip::Member> metadata_entries(std::string_view format, const WriteOptions& options);

}  // namespace keg::formats::torch
