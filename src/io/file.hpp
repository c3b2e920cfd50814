#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/reader.hpp"
#include "io/system.hpp"

namespace keg::io {

/// Reads `size` bytes of an open file, from `start` on.
ReaderPtr file_reader(std::string name, Fd file, std::uint64_t start, std::uint64_t size);

/// What a path leads to. For a folder, neither is set.
struct AtPath {
  ReaderPtr file{};
  Fd pipe{};
};
AtPath open_path(const std::string& path);

/// Throws unless the path leads to a regular file.
ReaderPtr open_file(const std::string& path);
/// The same for a name in an open folder. `path` is for messages.
ReaderPtr open_file(const Fd& folder, const std::string& name, const std::string& path);

/// Empty if there is no file at the path. Each throws if it cannot tell.
std::optional<struct stat> look_up(const std::string& path);
std::optional<FileId> file_id(const std::string& path);

/// Of a name in a folder, without following a link, or of `at` itself. Empty, with errno set, on any failure.
std::optional<FileId> try_file_id(int at, const char* name = "");

/// Throws kInvalidArgument for a path that the system would misread.
void check_path(const std::string& path);

/// The path of `name` in the folder that holds `path`.
std::string beside(const std::string& path, const std::string& name);

}  // namespace keg::io
