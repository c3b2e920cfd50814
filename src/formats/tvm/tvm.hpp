#pragma once

#include "formats/format.hpp"

namespace keg::formats::tvm {

/// One tensor blob, as TVM's SaveDLTensor writes it.
extern const Format kTensor;
/// A list of names and then their tensor blobs, as TVM's save_param_dict writes it.
extern const Format kParams;

}  // namespace keg::formats::tvm
