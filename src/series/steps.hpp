#pragma once

#include "series/ledger.hpp"
#include "series/snapshot.hpp"
#include "series/team.hpp"

namespace keg::series {

/// A step between its snapshot and its commit.
struct Pending {
  std::int64_t step = 0;
  /// The state, or this rank's shard of it.
  Value tree{};
  bool is_sharded = false;
  Metrics metrics{};
  WriteOptions options{};
};

/// Writes the files of one step after another, and keeps the last in memory as the base of the next.
class StepWriter {
 public:
  /// The last three must outlive it.
  StepWriter(Location folder, const CheckpointOptions& options, const Team& team, Ledger& ledger)
      : folder_(std::move(folder)), options_(options), team_(team), ledger_(ledger) {}

  /// Refuses what can be refused at once, and replaces the tensors with copies. Every rank calls it.
  void take(Pending& step, const std::function<Value()>& make_tree);
  /// Makes room for the copies of a state of this size.
  void prepare(std::uint64_t size);
  /// Writes, commits and prunes. Every rank calls it.
  void write(Pending step);
  /// Frees the snapshots, so the next step is full.
  void forget();

 private:
  struct Written {
    sets::Commit commit;
    std::int64_t links = 1;
    bool is_sharded = false;
    Value tree{};
    /// This rank's files of the step, and of the one that its chain starts at.
    Value pin{};
    Value root_pin{};
  };

  void check(const Pending& step) const;
  [[nodiscard]] bool can_follow(const Written& parent, const sets::Save& save, const Pending& step) const;
  [[nodiscard]] Value pin_of_new(const std::string& name) const;

  Location folder_;
  const CheckpointOptions& options_;
  const Team& team_;
  Ledger& ledger_;
  Snapshot snapshot_;
  Snapshot base_snapshot_;
  std::optional<Written> last_;
};

}  // namespace keg::series
