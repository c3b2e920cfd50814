#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/read.hpp"

namespace keg::engine {

/// For each tensor, new memory from `options.allocate` or on `options.device`, if it belongs in either.
std::vector<std::optional<Tensor>> choose_memory(std::span<Tensor* const> tensors,
                                                 const ReadOptions& options);

/// Reads tensors into that memory, and replaces them. Tied tensors stay tied. The others are left for `load`.
void place(std::span<Tensor* const> tensors, const ReadOptions& options, Control& control);

/// The part of `copy` whose destinations are on devices.
void copy_to_devices(std::span<const Copy> copies, bool verify, Control& control);

}  // namespace keg::engine
