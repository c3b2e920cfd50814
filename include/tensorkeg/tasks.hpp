#pragma once

#include <cstddef>
#include <functional>

namespace keg {

/// Runs tasks 0 to `count` - 1 on up to `threads` threads, starting them in order, as the library does its
/// own. It is for going through slices of lazy tensors. `worker` is below `threads`, and 0 on the calling
/// thread.
///
/// Throws: what the lowest failed task threw, once all have stopped.
void run_tasks(std::size_t count, int threads, const std::function<void(std::size_t task, int worker)>& work);

}  // namespace keg
