#pragma once

#include <string>
#include <vector>

#include "io/system.hpp"

namespace keg::io {

/// Makes a folder, and those above it. With `durable`, the new ones survive a power cut.
void make_folders(const std::string& path, bool durable);

/// False, with errno set, on failure. For a folder that the process may not read, its file system is synced.
[[nodiscard]] bool try_sync_folder(int at, const char* path);

/// Throws if it cannot tell.
bool is_folder(const std::string& path);

/// The names in an open folder, sorted. `path` is for messages.
std::vector<std::string> names_in(Fd folder, const std::string& path);

/// For clearing up: a failure is not reported.
void try_remove(const std::string& path);

/// The path of `name` in a folder.
std::string inside(const std::string& folder, const std::string& name);

}  // namespace keg::io
