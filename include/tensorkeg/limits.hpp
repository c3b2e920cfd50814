#pragma once

#include <cstdint>

#include "tensorkeg/toolchain.hpp"

namespace keg {

/// Bounds on what an input may ask for. Each is checked before allocating, and passing one is an Error with
/// kLimit. A writer refuses what a reader with the same limits would refuse.
struct Limits {
  /// Containers inside containers.
  std::uint32_t max_depth = 256;
  /// Values in one tree, containers and tensors included.
  std::uint64_t max_entries = 50'000'000;
  /// Bytes of index, header or pickle: all of a file that is not tensor data.
  std::uint64_t max_header_bytes = std::uint64_t{2} << 30;
  /// Bytes by which a file may grow when it is read, through compression or views that repeat elements.
  std::uint64_t max_inflated_bytes = std::uint64_t{1} << 40;
};

}  // namespace keg
