#pragma once

#include "formats/format.hpp"

namespace keg::formats::tfrs {

/// The records of TenfloweRS's BinarySerializer, one after another.
extern const Format kFormat;

}  // namespace keg::formats::tfrs
