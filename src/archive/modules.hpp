#pragma once

#include <optional>

#include "tensorkeg/value.hpp"

namespace keg::archive {

/// `source` with the state_dict() of each whole pickled module in its place. A module stays as it is if
/// `destination` has other than a map there, or goes by the module's own attributes, such as "_modules".
/// Empty if nothing changes.
std::optional<Value> with_state_dicts(const Value& source, const Value& destination = {});

}  // namespace keg::archive
