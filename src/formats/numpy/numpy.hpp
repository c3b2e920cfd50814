#pragma once

#include "formats/format.hpp"

namespace keg::formats::numpy {

/// One array, as `np.save` writes it.
extern const Format kNpy;
/// A zip of named arrays, as `np.savez` writes it.
extern const Format kNpz;

}  // namespace keg::formats::numpy
