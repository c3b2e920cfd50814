#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storages.hpp"
#include "support.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/sharded.hpp"
#include "tensorkeg/value.hpp"

// Python objects as Values, and back. The common types are converted here, and the rest by _objects.py.
namespace keg::python {

/// How often a conversion looks for Ctrl-C.
inline constexpr std::uint64_t kValuesBetweenSignals = 4096;

/// The tree for `object`. Its tensors view the arrays' memory and keep them alive, and may be used and
/// dropped without the GIL. `file` starts each message, unless it is empty. A caller that keeps the tree
/// passes `storages`.
///
/// Throws: Error, with the path and type of an object that is not supported.
Value to_value(nb::handle object, std::string_view file = {}, const Limits& limits = {},
               Storages* storages = nullptr);

/// The same for a save, with the `default` of its Python options, which may be None.
Value to_saved(nb::handle object, std::string_view file, const Limits& limits, nb::handle given,
               Storages* storages = nullptr);

/// The same for tuples of a path, a value, the whole's shape and an offset.
std::vector<Piece> to_pieces(nb::handle pieces, const std::string& folder, const Limits& limits,
                             nb::handle given);

/// Arrays to be filled. A few cannot be written to directly, such as torch's lazy conjugates, and `tree` has
/// a copy in their place.
struct Destination {
  Value tree{};
  /// None, or the `Restoring` of a `load_into`, which takes part in the conversion.
  nb::object restoring = nb::none();
  nb::list write_backs{};
  /// The tensors of `tree` that view torch's, and those.
  std::vector<std::pair<Tensor, nb::object>> of_torch{};

  /// Moves what was written to the copies into their arrays.
  void finish() const;
};
Destination to_destination(nb::handle object, std::string_view file = {}, const Limits& limits = {},
                           nb::handle restoring = nb::none());

namespace cuda {
class Arrays;
}

/// What tensors become.
struct ArrayOptions {
  /// kNone: the kind that each was saved from.
  Framework framework = Framework::kNone;
  /// For the tensors that do not say.
  Framework otherwise = Framework::kNumpy;
  /// None for the CPU, or the user's `device` option.
  nb::object device = nb::none();
  /// None, or a callable that wraps each lazy tensor.
  nb::object wrap_lazy = nb::none();
  /// Starts each message, unless it is empty.
  std::string file{};
  /// The torch tensors that were read into, if any.
  const cuda::Arrays* on_device = nullptr;
};

/// The object for `value`. Tied tensors become one array.
///
/// Ownership: arrays share their tensors' bytes, except small ones, which are copied.
/// Throws:    Error, with the path of a tensor whose dtype the framework lacks.
nb::object to_python(const Value& value, const ArrayOptions& target = {});

/// A tuple of str and int.
Path to_path(nb::handle keys);
/// The inverse, for `to_python`.
Value tuple_of(const Path& path);
/// Any iterable of int.
Shape to_sizes(nb::handle sizes);

/// Between Framework and None, "numpy", "torch" or "jax".
Framework to_framework(nb::handle name);
nb::object name_of(Framework framework);

}  // namespace keg::python
