#pragma once

#include <vector>

#include "cli/names.hpp"

namespace keg::cli {

/// For each item, the position of the first one that it is tied to, which is its own if there is none.
std::vector<std::size_t> first_ties(const std::vector<Item>& items);

/// Prints a table of the tensors, and another of the other values.
void print_items(const std::vector<Item>& items);

}  // namespace keg::cli
