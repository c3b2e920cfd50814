#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/abi.hpp"
#include "tensorkeg/error.hpp"

#pragma GCC visibility push(default)
// Where files are kept. docs/storage.md describes the stores that are built in.
namespace keg {

/// For a Source, or a Store's `open`, `list` or `remove`, to throw when the same call may succeed later. The
/// library repeats the call, and in the end throws the exception nested in this one, or else a plain Error.
class TryAgain : public Error {
 public:
  explicit TryAgain(const std::string& message, int os_error = 0, std::chrono::milliseconds after = {})
      : Error(Code::kIo, message, os_error), after_(after) {}
  /// The least time to wait.
  [[nodiscard]] std::chrono::milliseconds after() const noexcept { return after_; }

 private:
  std::chrono::milliseconds after_;
};

/// The user's own bytes to read from, such as an object in a store. It is taken to be slow to answer, so
/// neighbouring reads are joined into requests of up to 16 MiB.
///
/// Threads: any thread may call it, one at a time unless `is_thread_safe`.
/// Throws:  TryAgain is retried. Whatever else it throws reaches the caller unchanged.
class Source {
 public:
  virtual ~Source() = default;

  /// Asked once.
  [[nodiscard]] virtual std::uint64_t size() = 0;
  /// Fills all of `out`, which lies within `size()`, or throws.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) = 0;
  /// If so, up to 32 reads are in flight.
  [[nodiscard]] virtual bool is_thread_safe() const { return false; }
  /// What tells these bytes from any others that their key has held, such as an ETag. Empty if unknown.
  [[nodiscard]] virtual std::string version_tag() const { return {}; }
};

/// The user's own place to write to, front to back.
///
/// Threads: any thread may call it, one at a time.
/// Throws:  whatever it throws reaches the caller unchanged.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Takes all of `bytes`, or throws. They are valid only during the call.
  virtual void write(std::span<const std::byte> bytes) = 0;
  /// Called first if the whole size is known. A sink that returns that much memory has it filled directly,
  /// and gets no `write`.
  [[nodiscard]] virtual std::span<std::byte> offer_memory(std::uint64_t /*size*/) { return {}; }
};

/// A new object, which no reader sees before `commit`. Destroying it sooner abandons it.
class Upload : public Sink {
 public:
  /// Puts it under its key, in the place of what is there.
  virtual void commit() = 0;
};

struct UploadOptions {
  /// About how large it will be. 0 if that is not known.
  std::uint64_t expected_size = 0;
  /// As in WriteOptions. A store that cannot keep the old object until `commit` refuses unless this is off.
  bool atomic = true;
  bool durable = true;
  /// The most memory for buffers.
  std::uint64_t memory_budget = std::uint64_t{256} << 20;
};

/// Objects under keys, in which "/" separates folders.
///
/// Threads: any number may call it at once.
/// Throws:  a failure must be thrown, and never reported as absence. All but `open` throw kUnsupported unless
///          they are overridden.
class Store {
 public:
  struct Entry {
    std::string name;
    bool is_folder = false;
  };
  virtual ~Store() = default;

  /// The object as it is now: a later read gives these bytes or throws. Null if the key has no object.
  [[nodiscard]] virtual std::shared_ptr<Source> open(const std::string& key) = 0;
  [[nodiscard]] virtual std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& options);
  /// What lies directly in a folder, in any order. Empty if there is no such folder.
  [[nodiscard]] virtual std::vector<Entry> list(const std::string& folder);
  /// A key that has no object is no failure.
  virtual void remove(const std::string& key);
  /// For a store whose folders must exist before anything is put in them.
  virtual void make_folder(const std::string& /*folder*/, bool /*durable*/) {}
};

/// A store and a key: a file, or a folder of them.
class Location {
 public:
  /// A path, or a URL of the scheme file, s3, http, https or hf. The store's settings are read from the
  /// environment now, and nothing is sent yet. Throws kUnsupported for another scheme.
  Location(std::string path_or_url);
  Location(const char* path_or_url) : Location(std::string(path_or_url)) {}
  /// Always a path.
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.native(); }
  Location(const FilesystemPath& path) : Location(local_store(), path.native()) {}
  /// `name` stands for it in messages, and its extension picks the format to write. Empty: the key.
  Location(std::shared_ptr<Store> store, std::string key, std::string name = {});

  [[nodiscard]] const std::shared_ptr<Store>& store() const { return store_; }
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_local() const { return store_ == local_store(); }

  [[nodiscard]] Location child(std::string_view name) const;
  [[nodiscard]] Location sibling(std::string_view name) const;

  /// All the bytes of a small file, such as a config. Empty if there is no such file.
  [[nodiscard]] std::optional<std::string> read() const;

  /// A path as it is, or a URL of any scheme without its password and query.
  [[nodiscard]] static std::string name_of(std::string_view path_or_url);
  /// The file system, whose keys are paths.
  [[nodiscard]] static const std::shared_ptr<Store>& local_store();

 private:
  std::shared_ptr<Store> store_;
  std::string key_;
  std::string name_;
};

}  // namespace keg
#pragma GCC visibility pop
