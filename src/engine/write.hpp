#pragma once

#include "engine/control.hpp"
#include "engine/layout.hpp"
#include "io/target.hpp"
#include "tensorkeg/options.hpp"

namespace keg::engine {

/// How many threads may each hold `windows_each` windows, leaving two windows of the budget for all else.
/// More help if they read what `is_far`.
int most_writers(const WriteOptions& options, int windows_each, bool is_far);

/// Writes a layout that is the whole output, in parallel and within the memory budget.
void write(Layout& layout, io::Target& target, const WriteOptions& options);

/// Writes a layout that is one part of an output.
void write_part(Layout& layout, io::Target& target, const WriteOptions& options, Control& control);

/// Computes the checksums and seals the layout, writing nothing.
void seal(Layout& layout, const WriteOptions& options, Control& control);

}  // namespace keg::engine
