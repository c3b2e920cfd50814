#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sets/file.hpp"

namespace keg::archive {

/// A config, or part of a tokenizer or a processor.
struct Companion {
  std::string name;
  std::string text;
  std::optional<io::Audience> audience;
};

/// Those that lie beside a model's weights, and none for any other file. `dtype`, if the weights are cast to
/// one, replaces that in the config, which decides what loaders cast them back to.
std::vector<Companion> companions_of(const sets::File& weights, std::optional<DType> dtype,
                                     const Limits& limits);

}  // namespace keg::archive
