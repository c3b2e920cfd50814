#pragma once

#include <future>
#include <memory>

#include "tensorkeg/archive.hpp"

#pragma GCC visibility push(default)
// Saving while the program goes on.
namespace keg {

/// Copies the tree, and any base in memory, and saves the copy on another thread. Saves are written in the
/// order of their calls. If two are unfinished, a third waits for the first.
///
/// Ownership: the copy's memory is kept for the next call. A buffer, stream or Sink must outlive the save.
/// Lifetime:  destroying the future waits for the save, and drops any failure: call `get`.
/// Threads:   any number may call it. The callbacks of `options` run on the save's thread too.
/// Throws:    Error, if the copy cannot be made. The future has all that `save` throws.
[[nodiscard]] std::future<void> save_async(const Output& output, Value tree, WriteOptions options = {});

/// Faults in the memory for a copy of such a tree, so that the first save blocks no longer than later ones.
void reserve_snapshot_memory(const Value& tree);
/// Frees the memory that is kept between such saves.
void free_snapshot_memory();

/// `save_async` in steps, for a caller that has threads of its own.
///
/// Lifetime: later saves wait until it is destroyed.
/// Threads:  one at a time.
class QueuedSave {
 public:
  /// Waits for a place in the queue, and makes the copy.
  QueuedSave(Value tree, WriteOptions options);
  /// The same for a `convert`.
  QueuedSave(const Archive& input, WriteOptions options);
  QueuedSave(QueuedSave&& other) noexcept;
  QueuedSave& operator=(QueuedSave&& other) noexcept;
  ~QueuedSave();

  /// Returns once all earlier saves have ended.
  void wait_for_turn() const;
  /// Waits for that, and saves.
  void write(const Output& output) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg
#pragma GCC visibility pop
