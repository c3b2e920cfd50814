#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace keg {

/// The user's own bytes to read from, such as an object in a store. It is taken to be slow to answer, so
/// neighbouring reads are joined into requests of up to 16 MiB.
///
/// Threads: any thread may call it, one at a time unless `is_thread_safe`.
/// Throws:  whatever it throws reaches the caller unchanged.
class Source {
 public:
  virtual ~Source() = default;

  /// Asked once.
  [[nodiscard]] virtual std::uint64_t size() = 0;
  /// Fills all of `out`, which lies within `size()`, or throws.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) = 0;
  [[nodiscard]] virtual bool is_thread_safe() const { return false; }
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

/// An open file descriptor, used from its current position. It stays the caller's to close.
struct Descriptor {
  int fd;
};

/// Something to read: a path, bytes in memory, a descriptor, a stream or a Source.
///
/// A descriptor or stream is read front to back when it is opened, and kept in memory, or past 16 MiB in an
/// unnamed temporary file. Exactly one .keg is taken from it, so more may follow. Other formats take all of
/// it.
class Input {
 public:
  /// A file, or the folder of a sharded model.
  Input(std::string path) : name_(std::move(path)) {}
  Input(const char* path) : name_(path) {}
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.native(); }
  Input(const FilesystemPath& path) : name_(path.native()) {}

  /// `bytes` must stay unchanged while anything lazy or mapped refers to them. `owner`, if given, is kept for
  /// as long.
  Input(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = {},
        std::string name = "<memory>")
      : from_(Memory{bytes, std::move(owner)}), name_(std::move(name)) {}
  Input(const std::vector<std::byte>& bytes) : Input(std::span(bytes)) {}
  Input(std::vector<std::byte>&& bytes);

  /// `name` stands for the input in messages.
  Input(Descriptor descriptor, std::string name = "<descriptor>")
      : from_(descriptor), name_(std::move(name)) {}
  Input(std::istream& stream, std::string name = "<stream>") : from_(&stream), name_(std::move(name)) {}
  template <std::derived_from<Source> S>
  Input(std::shared_ptr<S> source, std::string name = "<source>")
      : from_(std::shared_ptr<Source>(std::move(source))), name_(std::move(name)) {}

  struct Impl;

 private:
  struct Memory {
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };
  std::variant<std::monostate, Memory, Descriptor, std::istream*, std::shared_ptr<Source>> from_;
  std::string name_;
};

/// Somewhere to write: a path, a buffer, a descriptor, a stream or a Sink. Only a path is written atomically
/// and synced. Each of the others must outlive the call or the Writer.
class Output {
 public:
  Output(std::string path) : name_(std::move(path)) {}
  Output(const char* path) : name_(path) {}
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.native(); }
  Output(const FilesystemPath& path) : name_(path.native()) {}

  /// The buffer's contents are replaced when the save succeeds.
  Output(std::vector<std::byte>& buffer) : to_(&buffer), name_("<memory>") {}

  /// `name` stands for the output in messages, and its extension picks the format as a path's would.
  Output(Descriptor descriptor, std::string name = "<descriptor>")
      : to_(descriptor), name_(std::move(name)) {}
  Output(std::ostream& stream, std::string name = "<stream>") : to_(&stream), name_(std::move(name)) {}
  Output(Sink& sink, std::string name = "<sink>") : to_(&sink), name_(std::move(name)) {}

  struct Impl;

 private:
  std::variant<std::monostate, std::vector<std::byte>*, Descriptor, std::ostream*, Sink*> to_;
  std::string name_;
};

}  // namespace keg
