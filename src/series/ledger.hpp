#pragma once

#include <set>

#include "series/claims.hpp"
#include "series/retention.hpp"
#include "sets/commit.hpp"

namespace keg::series {

/// Reads the records of steps, many at once from a store. A damaged one goes to `damaged`, and one that has
/// been pruned meanwhile to neither. The calls come one at a time.
void read_records(const Location& folder, const std::vector<sets::Commit>& commits,
                  const std::function<void(std::size_t, const sets::CommitRecord&)>& visit,
                  const std::function<void(std::size_t, const Error&)>& damaged);

/// All that changes which steps a series has: taking it over, committing, setting aside and removing. For one
/// thread at a time.
class Ledger {
 public:
  /// `options` must outlive it.
  Ledger(Location folder, const CheckpointOptions& options)
      : folder_(std::move(folder)), options_(options), claims_(folder_) {}

  /// Throws, having written nothing, if this process cannot save that step.
  void expect_next(std::int64_t step);
  /// Makes this process the writer, if it is not yet, and returns the name for its save of the step. Unless
  /// `commit` succeeds for it, the next one starts a new term.
  sets::Save begin(std::int64_t step, const WriteOptions& write);
  void commit(const sets::Commit& commit, const sets::CommitRecord& record, const WriteOptions& write);
  /// For the writer: removes what the options do not keep.
  Pruned prune_kept(bool aside, const WriteOptions& write);
  /// The same for any process.
  Pruned prune(const PruneOptions& how);

  /// Goes on from a step of `seen`, and sets aside the later ones. Null: from a series with no step.
  void continue_from(const sets::Commit* step, const sets::Catalog& seen);
  void close();

  /// Those of all the steps. If `strict`, a damaged record throws.
  const Scores& scores_of(const std::vector<sets::Commit>& steps, bool strict);

 private:
  [[noreturn]] void refuse(const std::string& what);
  void expect_undisturbed(const sets::Catalog& now);
  void expect_current();
  std::vector<std::string> take_over(const WriteOptions& write);
  std::vector<std::string> clear_leftovers(const std::vector<Claim>& earlier, bool any_died,
                                           const WriteOptions& write);
  [[nodiscard]] Files list_files() const;
  [[nodiscard]] Location in_commits(const std::string& name) const;

  Location folder_;
  const CheckpointOptions& options_;
  Claims claims_;
  Scores scores_;

  std::set<std::string> own_terms_;
  // The name of the latest step that this process knows of, which is empty in a new run.
  std::optional<std::string> known_latest_;
  // Why it may not write until it resumes.
  std::string refusal_;
  // Its last term, unless it has closed or resumed since.
  std::string term_;
  // Whether the rest is the truth, as from taking over until a save fails.
  bool is_writer_ = false;
  sets::Catalog catalog_;
  Files files_;
};

}  // namespace keg::series
