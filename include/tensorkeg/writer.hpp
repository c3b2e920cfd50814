#pragma once

#include <memory>

#include "tensorkeg/error.hpp"
#include "tensorkeg/io.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Writes a .keg file piece by piece, front to back, within `WriteOptions::memory_budget`.
///
/// Lifetime: nothing is published until `finish` returns. A Writer destroyed before that leaves a path as it
///           was.
/// Threads:  one at a time. A forked child can only destroy its copy, which does nothing to the output.
/// Throws:   Error. A value or path that is refused leaves the Writer usable. After a failure in reading or
///           writing bytes, each later call fails.
class Writer {
 public:
  explicit Writer(const Output& output, const WriteOptions& options = {});
  Writer(Writer&& other) noexcept;
  Writer& operator=(Writer&& other) noexcept;
  ~Writer();

  /// Puts a tensor, or any other value, at a new path, making maps on the way to it. The tensors' memory is
  /// free for other use on return, so only tensors within one value can be tied.
  void add(const Path& path, const Value& value);

  /// Writes the index, syncs and publishes.
  void finish();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg
#pragma GCC visibility pop
