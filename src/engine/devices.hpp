#pragma once

#include <span>

#include "engine/read.hpp"

namespace keg::engine {

/// Reads into memory on `options.device`, or from `options.allocate`, the tensors that belong there, and
/// replaces them. Tied tensors stay tied. The others are left for `load`.
void place(std::span<Tensor* const> tensors, const ReadOptions& options, Control& control);

/// The part of `copy` whose destinations are on devices.
void copy_to_devices(std::span<const Copy> copies, bool verify, Control& control);

}  // namespace keg::engine
