#pragma once

#include "tensorkeg/toolchain.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Gives the system the pages of dropped tensors that are kept for the next load: at most a sixteenth of the
/// machine's memory, and 2 GiB. The kernel takes them by itself when it needs them, but counts them as
/// resident until then.
///
/// Threads: any number may call it.
void free_kept_memory();

}  // namespace keg
#pragma GCC visibility pop
