#pragma once

#include "convert.hpp"
#include "tensorkeg/options.hpp"

// The library's options, from the tuples of _options.py. Their callbacks may be called, copied and dropped
// without the GIL.
namespace keg::python {

/// Each takes None for the defaults. Ctrl-C cancels the calls that get the result.
ReadOptions to_read_options(nb::handle options);
WriteOptions to_write_options(nb::handle options);

/// Runs Python's signal handlers, at most 20 times a second, and throws what they raise. Otherwise it returns
/// false, so it serves as a CancelCallback. Call it without the GIL.
bool check_signals();

/// From None or a tensorkeg.Limits.
Limits to_limits(nb::handle limits);

}  // namespace keg::python
