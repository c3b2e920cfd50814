#pragma once

#include <unordered_map>

#include "engine/read.hpp"
#include "series/follow/holdings.hpp"
#include "series/follow/parts.hpp"
#include "sets/catalog.hpp"
#include "tensorkeg/sharded.hpp"

namespace keg::series {

/// What a follower knows of the step that it holds.
struct Held {
  std::optional<sets::Commit> commit{};
  /// By each part's key.
  std::unordered_map<std::string, std::vector<Sums>> sums{};
  /// The weights by name, if they are needed and the caller keeps none.
  Map own{};
};

/// One step, fetched and checked, as its differences from what is held.
class Update {
 public:
  /// With `keeps_own`, the weights are kept even if the series' deltas do not need that.
  Update(const Location& series, const sets::Commit& commit, const Held& held, const FollowOptions& options,
         bool keeps_own);

  [[nodiscard]] const sets::Commit& commit() const { return commit_; }
  /// Writes the differences, once, and returns what is held then.
  Held apply(int threads);

  /// The holding and the name of each tensor that has changed.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::string>> changed() const;
  [[nodiscard]] Change change_of(std::size_t holding, const std::string& name) const;

 private:
  void give_own_memory(const Held& held);
  void stage_difficult_ones(engine::Control& control);
  void add_parts(const std::vector<Piece>& pieces, const Held& held);
  void finish_staged(engine::Control& control);
  [[nodiscard]] std::size_t count_in(std::size_t holding) const;

  sets::Commit commit_;
  std::string name_;
  std::vector<Holding> holdings_;
  std::vector<Part> parts_;
  // For each holding: its parts, whether its memory is new, and any copy that is patched in its place.
  std::vector<std::vector<std::size_t>> parts_of_;
  std::vector<bool> is_blank_;
  std::vector<bool> overlaps_;
  std::vector<std::optional<Tensor>> staged_;
  std::optional<engine::Filling> filling_;
  Map own_;
};

}  // namespace keg::series
