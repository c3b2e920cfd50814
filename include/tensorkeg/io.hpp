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

#include "tensorkeg/store.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// An open file descriptor, used from its current position. It stays the caller's to close.
struct Descriptor {
  int fd;
};

/// Something to read: a path or URL, bytes in memory, a descriptor, a stream or a Source.
///
/// A descriptor or stream is read front to back when it is opened, and kept in memory, or past 16 MiB in an
/// unnamed temporary file. Exactly one .keg is taken from it, so more may follow. Other formats take all of
/// it.
class Input {
 public:
  /// A file, or the folder of a sharded model.
  Input(Location location) : from_(std::move(location)), name_(std::get<Location>(from_).name()) {}
  Input(std::string path) : Input(Location(std::move(path))) {}
  Input(const char* path) : Input(Location(path)) {}
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.native(); }
  Input(const FilesystemPath& path) : Input(Location(path)) {}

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
  std::variant<Memory, Location, Descriptor, std::istream*, std::shared_ptr<Source>> from_;
  std::string name_;
};

/// Somewhere to write: a path or URL, a buffer, a descriptor, a stream or a Sink. Only the first is written
/// atomically and synced. Each of the others must outlive the call or the Writer.
class Output {
 public:
  Output(Location location) : to_(std::move(location)), name_(std::get<Location>(to_).name()) {}
  Output(std::string path) : Output(Location(std::move(path))) {}
  Output(const char* path) : Output(Location(path)) {}
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.native(); }
  Output(const FilesystemPath& path) : Output(Location(path)) {}

  /// The buffer's contents are replaced when the save succeeds.
  Output(std::vector<std::byte>& buffer) : to_(&buffer), name_("<memory>") {}

  /// `name` stands for the output in messages, and its extension picks the format as a path's would.
  Output(Descriptor descriptor, std::string name = "<descriptor>")
      : to_(descriptor), name_(std::move(name)) {}
  Output(std::ostream& stream, std::string name = "<stream>") : to_(&stream), name_(std::move(name)) {}
  Output(Sink& sink, std::string name = "<sink>") : to_(&sink), name_(std::move(name)) {}

  struct Impl;

 private:
  std::variant<Location, std::vector<std::byte>*, Descriptor, std::ostream*, Sink*> to_;
  std::string name_;
};

/// Asks for huge pages under memory that has not been touched yet, which takes most page faults out of
/// filling it.
void prefer_huge_pages(std::span<std::byte> memory);

}  // namespace keg
#pragma GCC visibility pop
