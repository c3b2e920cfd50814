#pragma once

#include "tensorkeg/checkpoints.hpp"

namespace keg::series {

/// Keeps ranks in step, also when one fails. A process that is alone just does the work.
class Team {
 public:
  explicit Team(Ranks ranks) : ranks_(std::move(ranks)) {}

  [[nodiscard]] unsigned rank() const { return ranks_.rank; }
  [[nodiscard]] bool leads() const { return ranks_.rank == 0; }
  [[nodiscard]] bool is_alone() const { return !ranks_.all_gather; }

  /// Runs `work` on every rank, and returns the plain data that it gave on each. If it throws on any, this
  /// throws on all.
  List on_each(const std::function<Value()>& work) const;
  /// The same for work that rank 0 does for all.
  Value on_first(const std::function<Value()>& work) const;

 private:
  Ranks ranks_;
};

}  // namespace keg::series
