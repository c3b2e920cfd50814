#pragma once

#include "formats/format.hpp"

namespace keg::formats::torch {

/// What Python's `torch.save` writes.
extern const Format kTorch;
/// What libtorch's `torch::serialize::OutputArchive` writes: a TorchScript module whose attributes are the
/// keys.
extern const Format kArchive;

}  // namespace keg::formats::torch
