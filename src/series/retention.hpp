#pragma once

#include <map>

#include "sets/catalog.hpp"
#include "tensorkeg/checkpoints.hpp"

// Which steps and files a series keeps. Nothing here reads or writes.
namespace keg::series {

/// The `best_by` metric of each step whose record could be read, if it has that.
using Scores = std::map<sets::Save, std::optional<double>>;
/// The names of the files that each save has left, committed or not.
using Files = std::map<sets::Save, std::vector<std::string>>;

/// Throws if the options make no sense, or would prune with saves that are not durable.
void check_options(const CheckpointOptions& options, const WriteOptions& write, const std::string& folder);
bool prunes(const CheckpointOptions& options);

/// The steps that have a score, the best first.
std::vector<const sets::Commit*> by_merit(const std::vector<sets::Commit>& steps, const Scores& scores,
                                          Best mode);

/// Takes the steps that are not kept out of `steps`, and returns them. With `keep_best`, one with no score
/// stays.
std::vector<sets::Commit> take_unkept(std::vector<sets::Commit>& steps, const Scores& scores,
                                      const CheckpointOptions& options);

/// The saves among `files` that no step needs, whether listed or set aside.
std::vector<sets::Save> unreachable(const Files& files, const sets::Catalog& catalog);

}  // namespace keg::series
