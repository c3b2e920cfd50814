#pragma once

#include "series/ledger.hpp"
#include "series/team.hpp"

namespace keg::series {

/// Loads a step, and checks that its file is the one that was committed.
Value load_step(const Location& folder, const sets::Commit& commit, const ReadOptions& options);

/// Checks one rank's share of a step's files.
void check_step(const Location& folder, const sets::Commit& commit, std::size_t rank, std::size_t ranks,
                const ReadOptions& options);

/// Whether a step has been pruned or set aside, which explains any failure to read it.
bool has_left(const Location& folder, const sets::Commit& commit);

/// Finds the newest step that is whole, the same on all ranks, and has `ledger` go on from it. Without
/// `restore` it loads the step.
Resumed resume(const Location& folder, const Team& team, Ledger& ledger,
               const std::function<void(const Location&)>& restore, const ReadOptions& options);

}  // namespace keg::series
