#pragma once

#include <memory>
#include <type_traits>

#include "tensorkeg/archive.hpp"
#include "tensorkeg/serial/value.hpp"

/// Saving and loading structs, and any other serializable type. docs/serial.md gives their form in the file.
namespace keg {
namespace serial {

/// A type that is not a tree already.
template <class T>
concept Typed = std::is_enum_v<T> || !std::is_convertible_v<const T&, Value>;

}  // namespace serial

/// Writes a struct as a tree. Its contiguous numbers become tensors, and are written from where they lie.
///
/// Ownership: nothing is kept after the call.
/// Threads:   `state` must not change during the call.
/// Throws:    as `save` and `to_value` do.
template <serial::Typed T>
void save(const Output& output, const T& state, const WriteOptions& options = {}) {
  keg::save(output, serial::borrowed_value(state, options.limits), options);
}

/// Reads a new T. Tensors go straight into its vectors. With `{.strict = false}`, fields that T does not know
/// are passed over, and not read.
///
/// Throws: as `load` and `from_value` do.
template <class T>
[[nodiscard]] T load(const Input& input, const ReadOptions& options = {}) {
  T state{};
  serial::load_new(input, options, [&](serial::Taking& taking, const Value& tree) {
    serial::Taker<false>(taking).run(tree, state, true);
  });
  return state;
}

/// Gives `state` the value that `load<T>` would return, in the memory that it has: vectors keep their
/// capacity, and a `Tensor` member of the stored dtype and shape is filled where it is, on any device.
/// Members that T does not list are left alone. Returns the fields that got their defaults, and those passed
/// over.
///
/// Throws: as `load<T>`. If the file is damaged or does not fit T, `state` is unchanged, unless `check_first`
///         is off. A failure that only the filled value can show, such as `keg_valid`'s, says that it is
///         mixed.
template <serial::Typed T>
  requires(!std::is_const_v<T>)
Unmatched load_into(const Input& input, T& state, const ReadOptions& options = {}) {
  return serial::load_over(input, options, [&](serial::Taking& taking, const Value& tree) {
    struct Scratch {
      T value{};
    };
    const auto scratch = taking.is_rehearsal() ? std::make_unique<Scratch>() : nullptr;
    serial::Taker<false>(taking).run(tree, scratch ? scratch->value : state, scratch != nullptr);
  });
}

}  // namespace keg
