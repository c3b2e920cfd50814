#pragma once

#include "tensorkeg/follower.hpp"

namespace keg::series {

/// One of a step's tensors that is followed, or a box of it.
struct Holding {
  /// Counted from the branch. Further ones are tied to the first, in the step and in memory.
  std::vector<std::string> names;
  /// Its name in the step.
  std::string stored_name;
  DType dtype;
  Attributes attributes;
  Shape whole;
  Shape start;
  Shape shape;
  /// Where its values are, unless nobody keeps them.
  std::optional<Tensor> live{};
};

/// What the options choose of a step's lazy tree. Throws, naming `step`, if that does not fit `into`.
std::vector<Holding> choose_holdings(const Value& tree, const FollowOptions& options,
                                     const std::string& step);

}  // namespace keg::series
