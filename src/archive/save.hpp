#pragma once

#include <string>

#include "core/text.hpp"
#include "core/tree.hpp"
#include "formats/format.hpp"

namespace keg::archive {

/// The format to write: `kept`, unless that is null. Throws if the options do not go with it, and counts the
/// metadata.
const formats::Format& check_options(const std::string& name, const WriteOptions& options,
                                     TreeLimits& counted, const formats::Format* kept = nullptr);

/// `save`, of one file that is no wider open than `origins`. See `Target::share_extents`.
void save_within(const Output& output, const Value& tree, const WriteOptions& options,
                 std::vector<io::Audience> origins, bool shares_extents = false);

/// Refuses the whole lazy tree of a TorchScript module, which has the weights and nothing that uses them.
void refuse_module(const Value& tree, const WriteOptions& options);

/// Writes the manifest of the shards beside it, once they are seen to make up one tree.
void save_manifest(const Location& manifest, const Value& pins, const WriteOptions& options);

/// Throws, unless the options allow it, because converting `file` would lose `what`.
void refuse_loss(const std::string& file, std::string_view what, const WriteOptions& options);

/// Throws `error` again, with the output's name in front.
[[noreturn]] void rethrow_for(const std::string& name, const Error& error);

}  // namespace keg::archive
