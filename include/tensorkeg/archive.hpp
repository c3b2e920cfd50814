#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/error.hpp"
#include "tensorkeg/io.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Writes a tree. A path holds all of the old file or all of the new one, whenever the save is stopped.
///
/// Ownership: nothing is kept after the call. Lazy tensors are streamed from their files, and nobody can read
///            the new file who cannot read those.
/// Threads:   the tensors must not be written to during the call.
/// Throws:    Error. What the format cannot hold is refused, with kUnsupported, before the output is touched.
void save(const Output& output, const Value& tree, const WriteOptions& options = {});

/// Reads a whole tree, in any format, into new memory.
///
/// Ownership: each tensor keeps its own bytes alive, and is aligned to 64 bytes unless it is mapped.
/// Throws:    Error, with kCorrupt or kTruncated if the input is damaged.
[[nodiscard]] Value load(const Input& input, const ReadOptions& options = {});

/// What a load without the option `strict` passed over.
struct Unmatched {
  std::vector<Path> missing{};  ///< In the destination, and not stored.
  std::vector<Path> unused{};   ///< Stored, and with no destination.
};

/// Restores all that `destination` names, or nothing: its tensors are filled as by `read_into`, and its other
/// values are replaced. A map with no tensors of its own, such as `{{"model", weights}}`, picks branches, and
/// the input's other top-level branches are left. To apply a delta in place, pass the same tree as
/// `options.base`.
///
/// Throws: as `read_into`, and kMismatch for a stored tensor that has no destination.
Unmatched load_into(const Input& input, Value& destination, const ReadOptions& options = {});
/// The same, but a value that would have to be replaced is refused.
Unmatched load_into(const Input& input, const Value& destination, const ReadOptions& options = {});

/// `load_into` in two steps, for a caller that keeps its plain values elsewhere than in a Value.
///
/// Ownership: it shares the destination's tensors, and the open input.
/// Threads:   one at a time.
class PreparedLoad {
 public:
  /// In a destination, a Record of this type stands for whatever is stored at its path, in new memory.
  static constexpr const char* kPlaceholder = "tensorkeg.Placeholder";
  struct Replacement {
    Path path;
    Value value;
  };

  /// Matches and checks, and writes nothing.
  PreparedLoad(const Input& input, const Value& destination, const ReadOptions& options = {});
  PreparedLoad(PreparedLoad&& other) noexcept;
  PreparedLoad& operator=(PreparedLoad&& other) noexcept;
  ~PreparedLoad();

  /// The stored values for the destination's plain ones and placeholders. A path's last key may be new.
  [[nodiscard]] const std::vector<Replacement>& replacements() const;
  [[nodiscard]] const Unmatched& unmatched() const;
  /// Fills the tensors, once. `then` runs if that succeeds, before anything that `progress` threw is passed
  /// on.
  void fill(const std::function<void()>& then = {});

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Returns `tree` with each lazy tensor, or slice of one, read. One call for many tensors is faster than a
/// call for each. The options `format`, `base` and `limits`, and those that edit a tree, are the ones that
/// the archive was opened with.
[[nodiscard]] Value read(Value tree, const ReadOptions& options = {});

/// Fills each tensor of `destination` from the tensor of `source` that has its path, or failing that its
/// joined name. All else in both trees is left alone. Tensors may share memory in any way: the result is
/// that of copying in the order of `destination`, from the values that `source` had before the call. One
/// whose memory others fill needs no source.
///
/// Throws: Error, before anything is written: for damage, kNotFound, or kMismatch for a shape, a dtype or
///         tied destinations whose values differ. If the disk then fails, it says that they are mixed.
void read_into(const Value& source, const Value& destination, const ReadOptions& options = {});

/// What `Archive::verify` found whole.
struct Verified {
  std::uint64_t tensors = 0;  ///< Tied tensors count once.
  std::uint64_t bytes = 0;
  /// The tensors whose bytes, or whose dtype and shape, have no checksum: they could be read but not checked.
  std::uint64_t unchecked_tensors = 0;
};

/// An open input, whose tensors are read when asked for.
///
/// Ownership: copies share the open input, and so do lazy tensors. It closes when the last is gone.
/// Lifetime:  whatever is handed out by value stays valid without the Archive. The file may be saved over or
///            deleted meanwhile.
/// Threads:   any number of threads may use one Archive.
/// Throws:    Error, with kNotFound for a missing path and kCorrupt for a failed checksum. After either, the
///            other tensors can still be read.
class Archive {
 public:
  /// One of `format_names()`.
  [[nodiscard]] std::string_view format() const;
  /// Whether checksums cover all that is not tensor data, so that no change or cut to it can go unnoticed.
  [[nodiscard]] bool checks_header() const;
  /// Null, or a map with string keys.
  [[nodiscard]] const Value& metadata() const&;
  [[nodiscard]] Value metadata() const&&;
  /// Equal for two archives of one path, in any process, unless a file was replaced or changed between their
  /// openings. 0 if the input is not the path of a file or folder.
  [[nodiscard]] std::uint64_t stamp() const;
  /// The whole tree, with lazy tensors.
  [[nodiscard]] const Value& tree() const&;
  [[nodiscard]] Value tree() const&&;
  /// Part of the tree, with lazy tensors. In a .keg file this parses nothing else.
  [[nodiscard]] Value at(const Path& path) const;
  [[nodiscard]] bool contains(const Path& path) const;

  /// One tensor, or a slice of it, in new memory. Only the chunks that it touches are read and checked.
  [[nodiscard]] Tensor read(const Path& path, const std::vector<Slice>& slices = {}) const;
  /// The same, into the caller's memory, whose shape and dtype are checked first.
  void read_into(const Path& path, const Tensor& destination, const std::vector<Slice>& slices = {}) const;
  /// One tensor, checked but not copied: see `ReadOptions::mmap`.
  [[nodiscard]] Tensor map(const Path& path) const;

  /// Reads and checks the tensors under `path`, keeping none. For the root it checks all other bytes too.
  /// A delta is checked against its base only if one was given.
  Verified verify(const Path& path = {}) const;

 private:
  struct Impl;
  friend Archive open(const Input& input, const ReadOptions& options);
  friend void convert(const Archive& input, const Output& output, WriteOptions options);
  explicit Archive(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

/// Recognises the input's format and reads its header. `options` hold for each later read through it.
[[nodiscard]] Archive open(const Input& input, const ReadOptions& options = {});

/// Saves an input's tree in bounded memory, with its metadata unless `options` has some. What the tree lacks,
/// such as a TorchScript module's code, is refused without `drop_unsupported`. From a model folder to shards,
/// the config and the tokenizer go along.
void convert(const Archive& input, const Output& output, WriteOptions options = {});

/// How a lazy tensor is stored. A slice or view gives the figures of the whole that it is part of.
struct Storage {
  std::uint64_t stored_bytes = 0;
  /// The codecs of its chunks, such as "raw" and "zstd", each named once.
  std::vector<std::string> codecs{};
  bool has_checksum = false;
  bool needs_base = false;
  /// Whether no base was given, and the file does not find its own.
  bool lacks_base = false;
  /// Whether that base, or the last of a chain of them, was given as a tensor in memory.
  bool needs_memory = false;
  /// Whether it or a base is in a store that is slow to answer, so that many reads should be in flight.
  bool is_far = false;
};

/// Throws kInvalidArgument if the tensor is not lazy.
[[nodiscard]] Storage storage_of(const Tensor& tensor);

/// The names that the `format` options take.
[[nodiscard]] std::vector<std::string_view> format_names();

}  // namespace keg
#pragma GCC visibility pop
