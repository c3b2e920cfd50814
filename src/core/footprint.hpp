#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkeg/tensor.hpp"

namespace keg {

/// The addresses from a tensor's lowest byte to its highest, gaps included. The host and CUDA's devices share
/// one space of addresses, so footprints on any of them can be compared.
struct Footprint {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  [[nodiscard]] bool empty() const { return begin == end; }
  [[nodiscard]] bool overlaps(Footprint other) const {
    return !empty() && !other.empty() && begin < other.end && other.begin < end;
  }
};

/// Empty for a lazy tensor.
Footprint footprint(const Tensor& tensor);

/// Whether two tensors lie in the same memory, or were copied from it: see `Tensor::as_copy_of`.
bool share_origin(const Tensor& a, const Tensor& b);

/// Whether any two elements share bytes.
bool overlaps_itself(const Tensor& tensor);

}  // namespace keg
