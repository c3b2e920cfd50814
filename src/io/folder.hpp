#pragma once

#include <string>

namespace keg::io {

/// Makes a folder, and those above it. With `durable`, the new ones survive a power cut.
void make_folders(const std::string& path, bool durable);

bool is_folder(const std::string& path);

/// For clearing up: a failure is not reported.
void try_remove(const std::string& path);

/// The path of `name` in a folder.
std::string inside(const std::string& folder, const std::string& name);

}  // namespace keg::io
