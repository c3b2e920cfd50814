#pragma once

#include <dlpack/dlpack.h>

#include "tensorkeg/error.hpp"
#include "tensorkeg/tensor.hpp"

// A dlpack.h from before 1.0 lacks it. The pointer can still be passed on to a library that has a newer one.
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
// Tensors to and from any library that speaks DLPack, with no copy. Page-locked host memory counts as the
// CPU's. A type with several lanes gains a last dimension of that size.
//
// The exception is f4, which torch has only in pairs: as two lanes, with half the last dimension. A tensor
// goes out in that form if its rows are whole bytes, and pairs that lie next to each other come in as such
// rows.
namespace keg {

/// Ownership: the tensor calls the deleter when its last copy is gone. If this throws, `managed` stays the
///            caller's.
/// Throws:    Error, with kUnsupported for a type that has no DType.
[[nodiscard]] Tensor from_dlpack(DLManagedTensor* managed);
/// The same, and read-only if its flags say so. Also throws kUnsupported for a major version other than 1,
/// and for elements of under 8 bits that are padded to a byte each.
[[nodiscard]] Tensor from_dlpack(DLManagedTensorVersioned* managed);

/// The same for a bare description, whose memory must outlive the tensor and all its copies.
[[nodiscard]] Tensor borrow_dlpack(const DLTensor& description);

/// Ownership: the result keeps the tensor's bytes alive until the caller runs its deleter, once. It
///            cannot say that a tensor is read-only.
/// Throws:    Error, with kUnsupported for a lazy, big-endian, quantised or opaque tensor.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor);
/// The same as version 1.1, with the flag for a tensor that is read-only.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

}  // namespace keg
#pragma GCC visibility pop
