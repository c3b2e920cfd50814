#pragma once

#include <optional>

#include "sets/file.hpp"
#include "tensorkeg/options.hpp"

// Writing a model as shards and their JSON index. docs/export.md has the rules.
namespace keg::archive {

/// What a conversion reads from.
struct Provenance {
  const sets::File* file = nullptr;
  /// With all that the options left out.
  const Value* tree = nullptr;
  std::optional<DType> dtype{};
};

/// Such as "model.safetensors.index.json" and "model.safetensors.index.fp16.json".
bool names_an_index(std::string_view path);

bool is_folder_of_shards(const Output& output, const WriteOptions& options);
void save_shards(const Output& output, const Value& tree, const WriteOptions& options,
                 const Provenance& source);

}  // namespace keg::archive
