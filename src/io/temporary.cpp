#include "io/temporary.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <atomic>
#include <random>

#include "core/text.hpp"
#include "io/folder.hpp"

namespace keg::io {
namespace {

bool is_temporary_name(std::string_view name) {
  constexpr std::string_view kStart = ".keg-";
  constexpr std::size_t kDigits = 16;
  return name.starts_with(kStart) &&
         name.find_first_not_of("0123456789abcdef", kStart.size()) == kStart.size() + kDigits &&
         name.substr(kStart.size() + kDigits) == ".tmp";
}

int try_flock(const Fd& file, int kind) {
  return uninterrupted([&] { return system().flock(file.get(), kind | LOCK_NB); });
}

Fd lock_if_abandoned(int folder, const char* name) {
  // NFS gives an exclusive lock only to a writer.
  Fd file = Fd::open(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  return file && try_flock(file, LOCK_SH) == 0 ? std::move(file) : Fd();
}

}  // namespace

bool is_abandoned(int folder, const char* name) { return static_cast<bool>(lock_if_abandoned(folder, name)); }

std::string temporary_name() {
  std::random_device random;
  return fmt::format(".keg-{:08x}{:08x}.tmp", random(), random());
}

bool claim(const Fd& file) {
  // Where locks do not work, nobody else can take one either.
  return try_flock(file, LOCK_EX) == 0 || errno != EWOULDBLOCK;
}

void clear_abandoned(int folder) {
  // Listing a large folder for each save would make filling it take quadratic time. So after a listing, a
  // process skips one for each so many names.
  constexpr std::int64_t kNamesForEachSave = 64;
  static std::array<std::atomic<std::int64_t>, 251> to_skip;
  struct stat status{};
  if (system().fstatat(folder, "", &status, AT_EMPTY_PATH) != 0) return;
  std::atomic<std::int64_t>& skips = to_skip[status.st_ino % to_skip.size()];
  if (skips-- > 0) return;

  std::vector<FolderEntry> entries;
  try {
    if (const Fd readable = Fd::open(folder, ".", O_RDONLY | O_DIRECTORY)) entries = entries_in(readable, {});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the save does not depend on it
  }
  skips = std::ssize(entries) / kNamesForEachSave;
  for (const auto& [name, type] : entries) {
    const Fd locked = is_temporary_name(name) ? lock_if_abandoned(folder, name.c_str()) : Fd();
    if (locked) system().unlinkat(folder, name.c_str());
  }
}

}  // namespace keg::io
