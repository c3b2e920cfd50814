#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeg/options.hpp"
#include "tensorkeg/store.hpp"

#pragma GCC visibility push(default)
// Keeping a server's weights at the newest step of a series. docs/weight-sync.md is the manual.
namespace keg {

/// Tensors are known by their keys joined with ".". Other values are not followed.
struct FollowOptions {
  /// The tensors to keep up to date, on any device. Null: only `changes` tells of a step.
  Value into{};
  /// The part of each step to follow, such as "model". Other names count from there.
  std::string branch{};
  /// Hold only these tensors or branches. Empty: all, each of which then needs a place in `into`.
  std::vector<std::string> names{};
  /// The part of a tensor to hold, with steps of 1. An empty result is all of it.
  std::function<std::vector<Slice>(const std::string& name, const Shape& shape)> slices{};
  /// As in ReadOptions. `cancelled` is not asked in `commit`.
  int threads = 0;
  Limits limits{};
  CancelCallback cancelled{};
};

struct Change {
  std::string name;
  /// Rising i64 places in the whole tensor, flattened, and the new value at each.
  Tensor indices;
  Tensor values;
};

/// A step's changes, one for each tensor that has any. It stays valid, and any thread may use it.
class Changes {
 public:
  [[nodiscard]] std::size_t size() const;
  /// Makes it, in new memory.
  [[nodiscard]] Change at(std::size_t number) const;

 private:
  friend class Follower;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Ownership: it shares the tensors of `into`. Between `prepare` and `commit` it holds what has changed.
/// Threads:   one at a time. Others may read the tensors during `prepare`, and not during `commit`.
/// Throws:    Error, with the tensors as they were.
class Follower {
 public:
  /// Nothing is read yet, and the series need not exist.
  explicit Follower(const Location& series, FollowOptions options = {});
  Follower(Follower&& other) noexcept;
  Follower& operator=(Follower&& other) noexcept;
  ~Follower();

  /// Fetches and checks the newest step, waiting up to `timeout` for one that it does not hold. After a
  /// rewind, that may be an earlier one. Empty if there is none.
  std::optional<std::int64_t> prepare(std::chrono::milliseconds timeout = {});
  /// Puts the prepared step, if any, into the tensors, with no I/O. Throws kMismatch if they have been
  /// written to since it was prepared.
  void commit();

  /// Empty until the first commit.
  [[nodiscard]] std::optional<std::int64_t> step() const;
  /// From that step to the prepared one. Throws kUnsupported for a complex, packed or opaque dtype.
  [[nodiscard]] Changes changes() const;

 private:
  friend class Mirror;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Keeps `model.safetensors` in a local folder at the newest step, for servers that load from a disk. The
/// file is replaced atomically, and never changed. It holds the weights in memory. For one thread at a time.
class Mirror {
 public:
  /// It goes on from the step that the folder has. `options` can have no `into` or `slices`.
  Mirror(const Location& series, const Location& folder, FollowOptions options = {});

  /// Returns the step that it has written, or nothing if no other came within `timeout`.
  std::optional<std::int64_t> update(std::chrono::milliseconds timeout = {});

 private:
  Follower follower_;
  Location file_;
  bool is_behind_ = false;
};

}  // namespace keg
#pragma GCC visibility pop
