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

bool is_companion_name(std::string_view name);

/// Those that lie beside a model's weights, and none for any other file. The config is made to name `index`,
/// if it names its weights, and `dtype`, if they are cast: loaders would cast them back otherwise.
std::vector<Companion> companions_of(const sets::File& weights, std::optional<DType> dtype,
                                     const std::string& index, const Limits& limits);

}  // namespace keg::archive
