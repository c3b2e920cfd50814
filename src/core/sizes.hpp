#pragma once

#include <cstdint>

namespace keg {

/// The sizes at which the library changes how it works. No value that is read depends on them, so tests
/// shrink them to reach every path with little data.
struct Sizes {
  /// The system's: the unit in which memory goes back to it, and in which it caches files.
  std::uint64_t page;
  /// This much memory gets a mapping of its own, in huge pages.
  std::uint64_t huge_page = 2 << 20;
  /// The most memory of dropped tensors that waits for the next load.
  std::uint64_t kept_memory = 0;
  /// Tensors up to `small_tensor` share slabs of about `slab_pages`.
  std::uint64_t small_tensor = 16 << 10;
  std::uint64_t slab_pages = 32;
  /// What one thread reads at a time.
  std::uint64_t task = 4 << 20;
  /// What one thread gathers and writes at a time. A multiple of 4096.
  std::uint64_t window = 4 << 20;
  /// Smaller writes, and smaller reads, go through the page cache.
  std::uint64_t least_direct_write = 1 << 20;
  std::uint64_t least_direct_read = 32 << 20;
  /// The most of a pipe that is kept in memory.
  std::uint64_t spool = 16 << 20;
  /// A message up to this size is received whole, and its tensors are views of that memory.
  std::uint64_t whole_message = 64 << 10;
};

/// The defaults, or tiny ones if the environment variable TENSORKEG_TEST_SIZES is "tiny". Only tests change
/// them, while no call is running.
Sizes& sizes();

}  // namespace keg
