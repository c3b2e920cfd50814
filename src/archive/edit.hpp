#pragma once

#include <string>

#include "tensorkeg/options.hpp"

// The options that change what an input gives. docs/export.md has the rules.
namespace keg::archive {

bool has_edits(const ReadOptions& options);

/// Where the results of `transform` wait: they cannot be made again, and their shapes must be known first.
enum class Results { kInMemory, kStashed };

/// A lazy tree after those options. Only `transform` reads anything.
Value edited(const Value& tree, const ReadOptions& options, const std::string& file, Results results);

}  // namespace keg::archive
