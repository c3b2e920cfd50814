#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeg/limits.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Told how many of a call's tensor bytes are done. It runs on the calling thread only. `total` can grow when
/// the work needs a second pass.
using ProgressCallback = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// Asked every few megabytes, on the calling thread only. Returning true ends the call with kCancelled.
using CancelCallback = std::function<bool()>;

/// Gives the memory that `wanted` is read into: a writable tensor of its dtype and shape, on any device. An
/// empty result leaves it to the library. It runs on the calling thread, once for tensors that are tied.
using AllocateCallback = std::function<std::optional<Tensor>(const Tensor& wanted)>;

/// Gives a value's new dotted name.
using RenameCallback = std::function<std::string(const std::string& name)>;

/// Gives what takes a tensor's place: a tensor, or a map from whole new names to tensors, which may be empty.
/// It runs on the calling thread, once for each tensor in order, and may write to the tensor or keep it.
using TransformCallback = std::function<Value(const std::string& name, Tensor tensor)>;

enum class Compression {
  kNone,
  kAuto,  ///< For each chunk, the float codec, zstd or nothing.
  kZstd,  ///< Slower, and general.
};

/// How a delta stores a change.
enum class Deltas {
  kSmallest,
  kOverwrite,  ///< As new values and their places, which a Follower can apply with part of the base, or none.
};

struct ReadOptions {
  /// A format's name. Empty: recognise it by content.
  std::string format{};
  /// Check the checksums of the tensor data that is read. Headers are checked in any case.
  bool verify = true;
  /// Give views of a private mapping of the file instead of copies. Writing to them does not change the file.
  /// A tensor that cannot be mapped (compressed, not aligned, not in a file) is copied. The file may be saved
  /// over or deleted meanwhile, but not changed in place.
  bool mmap = false;
  /// What a delta was made against: a tree in memory, or `open(base).tree()`.
  Value base{};
  /// The most threads to use. 0: as many as help.
  int threads = 0;
  Limits limits{};
  ProgressCallback progress{};
  CancelCallback cancelled{};
  /// Where the library puts the tensors that it reads. Nothing is mapped unless this is the CPU.
  Device device{};
  AllocateCallback allocate{};
  /// Check all that goes into existing tensors before writing to any. What is not a local file is staged for
  /// that. False takes one pass, and a failure then leaves a mix of old, new and damaged values.
  bool check_first = true;
  /// For `load_into`. False passes over what is missing or has no destination, and returns their paths.
  bool strict = true;
  /// The most memory for the requests in flight to a store. 0: 256 MiB.
  std::uint64_t memory_budget = 0;

  // For `load`, `load_into` and `open`: these edit the stored tree, in this order. See docs/export.md.

  /// Globs on the dotted names of the values to keep. Empty: all. What is left out is never read.
  std::vector<std::string> select{};
  /// The same, of those to leave out.
  std::vector<std::string> exclude{};
  /// Prefixes of dotted names, and what replaces each. The longest that fits a name is used.
  std::vector<std::pair<std::string, std::string>> rename{};
  RenameCallback rename_with{};
  /// What floating and quantised tensors become. A finite value that it cannot hold is an error.
  std::optional<DType> dtype{};
  TransformCallback transform{};
  /// For `load_into` and `read_into`: cast a floating or quantised tensor to its destination's floating
  /// dtype.
  bool cast = false;
};

struct WriteOptions {
  /// A format's name. Empty: by the path's extension, or else that of the file at the path, or else "keg".
  std::string format{};
  /// Null, or a map with string keys, stored beside the tree.
  Value metadata{};
  Compression compression = Compression::kNone;
  /// Store only what differs from this: a tree in memory, or `open(base).tree()`.
  Value base{};
  Deltas deltas = Deltas::kSmallest;
  /// False leaves checksums out where the format lets them be absent. A .keg file always has them.
  bool checksum = true;
  /// Sync the file and its folder before returning, so that the save survives a power cut.
  bool durable = true;
  /// Write a temporary file and rename it. False writes the path itself, for mounts that cannot rename: a
  /// failure then loses the old file.
  bool atomic = true;
  /// Leave out what the format cannot hold, instead of failing.
  bool drop_unsupported = false;
  /// The most threads to use. 0: as many as help. The bytes written do not depend on it.
  int threads = 0;
  /// The most memory for buffers, and at least 16 MiB. 0: 48 MiB, or up to 416 MiB from and to stores.
  std::uint64_t memory_budget = 0;
  Limits limits{};
  ProgressCallback progress{};
  CancelCallback cancelled{};
  /// If not 0, the output is a folder of .safetensors or .keg files and their index. Each file has at most
  /// this many bytes of tensors, or one tensor.
  std::uint64_t max_shard_size = 0;
};

/// The bytes in "5GB", "1.5 GiB" or "4096". KB, MB, GB and TB are powers of 1000. Throws kInvalidArgument.
[[nodiscard]] std::uint64_t parse_size(std::string_view text);

}  // namespace keg
#pragma GCC visibility pop
