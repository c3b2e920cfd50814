#pragma once

#include <string>

#include "tensorkeg/cast.hpp"

namespace keg::engine {

/// Whether the option `dtype` concerns a tensor of this type.
inline bool is_castable(DType dtype) {
  return dtype.family() == DType::Family::kFloat || dtype.family() == DType::Family::kQuantised;
}

/// Throws kUnsupported unless tensors can be cast to it.
void expect_cast_target(DType dtype);

}  // namespace keg::engine
