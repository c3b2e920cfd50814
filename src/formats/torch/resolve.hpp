#pragma once

#include "tensorkeg/tensor.hpp"

// Views that torch can describe and a Tensor cannot. Each function takes a lazy tensor and gives a lazy one.
namespace keg::formats::torch {

/// Applies the conjugate and negative bits, which torch saves as flags beside the unchanged storage.
Tensor with_signs_changed(const Tensor& tensor, bool conjugate, bool negate);

/// Takes each u8 as two f4, which doubles the last dimension.
Tensor as_f4(const Tensor& pairs);

}  // namespace keg::formats::torch
