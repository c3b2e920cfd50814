#pragma once

#include "tensorkeg/serial/from_tree.hpp"
#include "tensorkeg/serial/to_tree.hpp"

/// Typed values into a Value tree and out again. Unlike serial.hpp, it needs the library.
namespace keg {

/// What `to_value` makes of a contiguous sequence of numbers.
enum class Numbers {
  kLists,
  kTensors,  ///< Copies, which the tree owns.
};

/// A tree of plain data: a struct becomes a map from the names of its fields. A `Tensor` member is shared,
/// not copied.
///
/// Throws: Error, with kInvalidArgument and the path, for a value that `keg_valid` refuses.
template <class T>
[[nodiscard]] Value to_value(const T& typed, Numbers numbers = Numbers::kLists) {
  return serial::Builder(numbers == Numbers::kLists ? serial::Form::kList : serial::Form::kCopy, {})
      .run(typed);
}

/// The inverse of `to_value`, from lists or tensors. A field that the tree lacks keeps its default. Views
/// point into `value`. With `{.strict = false}`, keys that are no fields are passed over.
///
/// Throws: Error, with kMismatch and the path of the value, for another kind, a number out of range, a name
///         that the type does not have or a required field that is missing.
template <class T>
[[nodiscard]] T from_value(const Value& value, const ReadOptions& options = serial::default_read_options()) {
  T typed{};
  serial::Taking taking(serial::Taking::Mode::kConvert, options);
  serial::Taker<true>(taking).run(value, typed, true);
  return typed;
}

}  // namespace keg
