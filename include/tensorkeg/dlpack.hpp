#pragma once

#include <dlpack/dlpack.h>

#include "tensorkeg/error.hpp"
#include "tensorkeg/tensor.hpp"

// Tensors to and from any library that speaks DLPack, with no copy. A type with several lanes gains a last
// dimension of that size. Page-locked host memory counts as the CPU's.
namespace keg {

/// Ownership: the tensor calls the deleter when its last copy is gone. If this throws, `managed` stays the
///            caller's.
/// Throws:    Error, with kUnsupported for a type that has no DType.
[[nodiscard]] Tensor from_dlpack(DLManagedTensor* managed);

/// The same for a bare description, whose memory must outlive the tensor and all its copies.
[[nodiscard]] Tensor borrow_dlpack(const DLTensor& description);

/// Ownership: the result keeps the tensor's bytes alive until the caller runs its deleter, once. It
///            cannot say that a tensor is read-only.
/// Throws:    Error, with kUnsupported for a lazy, big-endian, quantised or opaque tensor.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor);

}  // namespace keg
