#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeg/error.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/store.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
// A checkpoint that many processes write into one folder. `open` and `load` take that folder as one tree.
//
// Each process calls `save_shard`, and one then calls `publish_shards` with all the names. Until that
// returns, the folder holds its previous checkpoint, if any. Of saves that overlap, the last to publish wins.
namespace keg {

/// A value of the checkpoint's tree, or a box cut out of one of its tensors.
struct Piece {
  /// A map that these paths give the keys 0 to n - 1 becomes a list.
  Path path{};
  Value value{};
  /// Both empty if the value is whole. Otherwise the whole tensor's shape, and where in it `value` starts.
  Shape whole{};
  Shape offset{};
};

/// Writes pieces to a new file in `folder`, which is made if need be, and returns the file's name. A process
/// may write any number. Throws kUnsupported for a `base` or another `format`.
[[nodiscard]] std::string save_shard(const Location& folder, unsigned rank, const std::vector<Piece>& pieces,
                                     const WriteOptions& options = {});

/// Makes these shards the folder's checkpoint, atomically, and then removes those of the one before. Shards
/// that were never published stay, since their save may be under way. Of the options, `metadata`, `durable`,
/// `atomic` and `limits` apply.
///
/// Throws: Error, having changed nothing, if a shard is missing or the pieces leave a gap or overlap.
void publish_shards(const Location& folder, const std::vector<std::string>& shards,
                    const WriteOptions& options = {});

struct Sharded {
  /// As they were saved, with lazy tensors. Reading a slice of one touches only that shard.
  std::vector<Piece> pieces;
  Value metadata;
};

/// Makes the same checks as `open`: each shard is the one that was published, and each tensor is covered
/// once.
[[nodiscard]] Sharded open_sharded(const Location& folder, const ReadOptions& options = {});

/// What has to be opened to check all of a checkpoint: a file itself, or in a folder and those below it, each
/// index or manifest and each other file of tensors. Empty if the folder has none.
///
/// Throws: Error, with kTruncated if the folder's save did not finish.
[[nodiscard]] std::vector<Location> files_of(const Location& checkpoint);

struct Latest {
  /// The `name` of its Location. Empty if the folder is missing, or no save in it has finished.
  std::optional<std::string> path{};
  /// The error of each later one.
  std::vector<Error> refused{};
};

/// Finds the last whole checkpoint among the folders and files of tensors in `folder`, going by the step or
/// epoch in their names. Every byte is checked unless `options.verify` is off.
///
/// Throws: Error, if the names have no one order, if all that were once whole are refused, or for a failure
///         that says nothing about a checkpoint, such as a disk's or a limit's.
[[nodiscard]] Latest latest_checkpoint(const Location& folder, const ReadOptions& options = {});

}  // namespace keg
#pragma GCC visibility pop
