#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeg/value.hpp"

// The Python literals that a .npy header is made of: dicts with string keys, lists, tuples, strings, integers
// and bools.
namespace keg::formats::numpy {

/// Empty unless all of the UTF-8 `text` is one literal, at most 64 deep.
std::optional<Value> parse_literal(std::string_view text);

/// The text of a list, tuple, string or integer.
std::string to_literal(const Value& value);

}  // namespace keg::formats::numpy
