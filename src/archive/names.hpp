#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeg/value.hpp"

// A tree as the values that have dotted names, and a tree from such values.
namespace keg::archive {

/// A tensor with any records around it, or plain data that is no map with entries. A quantised torch tensor
/// is one, since its parts mean nothing alone.
struct Leaf {
  Path path;
  std::string name;
  Value value;
  /// For each key of `path`, the container of the old tree that it was in. Null if that has no counterpart.
  std::vector<const Value*> holders;
  /// The name that it had, if that was another.
  std::optional<std::string> old_name{};

  /// NumPy's scalars are stored as tensors, but are numbers to their users.
  [[nodiscard]] bool is_tensor() const;
  /// Keeps the keys at either end that the new name has too, and makes one key of what is between them.
  void rename(std::string new_name);
};

/// In order. They point into `tree`.
std::vector<Leaf> leaves_of(const Value& tree);

/// Lists and records stay what they were, as far as their contents allow.
///
/// Throws: Error, with kInvalidArgument, if a renamed leaf takes the place or the name of another.
Value tree_of(std::vector<Leaf> leaves, const std::string& file);

}  // namespace keg::archive
