#pragma once

#include "convert.hpp"
#include "tensorkeg/archive.hpp"

// Where loaded tensors get their memory. The library allocates it, and arrays then share it, except
// on a CUDA device.
namespace keg::python {

/// Reads all of an input, or the lazy tensors of a tree, into new arrays. The GIL is released meanwhile.
nb::object load_arrays(const Input& input, ReadOptions options, ArrayOptions target);
nb::object read_arrays(Value tree, ReadOptions options, ArrayOptions target);

/// The framework whose array `tensor` becomes. Never kNone.
Framework framework_for(const Tensor& tensor, const ArrayOptions& target);

/// An array on the target's device for a tensor that is in memory. Throws Refusal.
nb::object make_array(const Tensor& tensor, Framework framework, const ArrayOptions& target);

/// The NumPy scalar for a tensor of rank 0, which is read if it is lazy.
nb::object make_scalar(const Tensor& tensor);

}  // namespace keg::python
