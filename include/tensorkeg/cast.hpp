#pragma once

#include "tensorkeg/tensor.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// A floating or quantised tensor as f64, f32, bf16, f16, f8_e4m3fn, f8_e5m2 or the "fnuz" form of either,
/// with the bits that torch and ggml give. A lazy tensor stays lazy, and is cast as it is read.
///
/// Ownership: the result has new memory on the CPU, or shares the open file. It is `tensor` itself if that
///            has the dtype already.
/// Throws:    Error, with kUnsupported for other types. A finite value past the range of `dtype` is
///            kMismatch, which for a lazy tensor is thrown on reading.
[[nodiscard]] Tensor cast(const Tensor& tensor, DType dtype);

}  // namespace keg
#pragma GCC visibility pop
