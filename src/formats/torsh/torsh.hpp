#pragma once

#include "formats/format.hpp"

namespace keg::formats::torsh {

/// One SerializableTensor, plain or in gzip. It has no magic number, and may begin like any other format, so
/// it is recognised by its end and must be tried early.
extern const Format kFormat;

}  // namespace keg::formats::torsh
