#pragma once

#include <cstdint>

#include "tensorkeg/tensor.hpp"

namespace keg::serial {

/// Throws kCorrupt unless such a tensor is possible and takes `byte_size` bytes.
void expect_byte_size(DType dtype, const Shape& shape, std::uint64_t byte_size);

}  // namespace keg::serial
