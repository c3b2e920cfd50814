#pragma once

#include <cstddef>
#include <functional>

#include "tensorkeg/toolchain.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Runs tasks 0 to `count` - 1 on up to `threads` threads, starting them in order, as the library does its
/// own. It is for going through slices of lazy tensors. `worker` is below `threads`, and 0 on the calling
/// thread.
///
/// Throws: what the lowest failed task threw, once all have stopped.
void run_tasks(std::size_t count, int threads, const std::function<void(std::size_t task, int worker)>& work);

/// For a Source, Sink or Store to call while it waits. Throws if the call that this thread works for has been
/// cancelled or has failed. Let what it throws pass.
void check_cancelled();

}  // namespace keg
#pragma GCC visibility pop
