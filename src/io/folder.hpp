#pragma once

#include <string>
#include <vector>

#include "io/system.hpp"

namespace keg::io {

/// Makes a folder, and those above it. With `durable`, the new ones survive a power cut.
void make_folders(const std::string& path, bool durable);

/// False, with errno set, on failure. For a folder that the process may not read, its file system is synced.
[[nodiscard]] bool try_sync_folder(int at, const char* path);

/// For a path that is missing: throws if that is because a symbolic link in it leads nowhere, as one to a
/// volume that is not mounted does.
void expect_no_broken_link(const std::string& path);

/// Throws if it cannot tell.
bool is_folder(const std::string& path);

struct FolderEntry {
  std::string name;
  char type;  ///< DT_DIR, DT_LNK and so on.
};
/// `path` is for messages.
std::vector<FolderEntry> entries_in(const Fd& folder, const std::string& path);

}  // namespace keg::io
