#pragma once

#include "device/driver.hpp"

namespace keg::device::cuda {

/// The CUDA back end, which loads NVIDIA's driver when it is first asked for. Throws kUnsupported, naming
/// `wanted`, if that fails.
Driver& driver(Device wanted);

}  // namespace keg::device::cuda
