#pragma once

#include <string>
#include <vector>

#include "engine/read.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::archive {

/// All that `load_into` has to do.
struct Restoration {
  std::vector<engine::Copy> copies;
  /// Their tensors are lazy.
  std::vector<PreparedLoad::Replacement> replacements;
  Unmatched unmatched;
};

/// Reads nothing. With `strict`, throws unless `unmatched` would be empty.
Restoration plan_restoration(const Value& source, const Value& destination, const std::string& file,
                             const ReadOptions& options);

}  // namespace keg::archive
