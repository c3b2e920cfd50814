#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeg/value.hpp"

// What the records that come from torch's files mean, wherever they have been stored since.
namespace keg::formats::torch {

/// Around a tuple of the dtype, the sizes, the strides and `requires_grad`.
inline constexpr std::string_view kMetaTensor = "torch._utils._rebuild_meta_tensor_no_storage";
/// Whether that record is among those around the value.
bool is_meta_tensor(const Value& value);

/// For a record that is one tensor, though it holds several parts that mean nothing alone, a phrase such as
/// "the quantised tensor". Otherwise empty.
std::string_view as_one_tensor(const Value& value);

/// What `state_dict()` gives for a whole pickled module, as far as it can be told without its code: its
/// parameters and persistent buffers, and those of its submodules. Empty if the value is no module, or not
/// all of its submodules are inside it.
std::optional<Map> state_dict_of(const Value& value);

}  // namespace keg::formats::torch
