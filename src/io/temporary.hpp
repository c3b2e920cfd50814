#pragma once

#include <string>

#include "io/system.hpp"

// The names that new files have until they are renamed into place. Such a file is locked for as long as its
// save is under way, so one whose lock can be taken was left by a process that died.
namespace keg::io {

/// ".keg-RANDOM.tmp"
std::string temporary_name();

/// Locks a new file until its last descriptor is closed. False if `clear_abandoned` has got to it first.
[[nodiscard]] bool claim(const Fd& file);

/// Whether the file is there, and surely claimed by nobody.
[[nodiscard]] bool is_abandoned(int folder, const char* name);

/// Removes from a folder the temporary files that nobody claims. What cannot be examined is left.
void clear_abandoned(int folder);

}  // namespace keg::io
