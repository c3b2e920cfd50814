#pragma once

#include <pthread.h>

// With OMP_PROC_BIND, an OpenMP runtime such as torch's pins the thread that loads it to one core, and new
// threads inherit that. Ours are given the cores that the runtime found the process to have.
namespace keg::io {

/// The cores that this thread's helpers may run on.
int core_count();

/// Lets a thread that this one has started, or this one, run on all of those.
void unpin(pthread_t thread = ::pthread_self());

}  // namespace keg::io
