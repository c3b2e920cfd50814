#include "io/folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "io/file.hpp"

namespace keg::io {

void make_folders(const std::string& path, bool durable) {
  check_path(path);
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (is_folder(folder)) continue;
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_os(errno, folder, "make the folder");
    if (!durable) continue;
    if (!try_sync_folder(AT_FDCWD, beside(folder, ".").c_str()))
      fail_os(errno, folder, "sync the folder above it");
  }
}

bool try_sync_folder(int at, const char* path) {
  const Fd readable = Fd::open(at, path, O_RDONLY | O_DIRECTORY);
  if (readable || errno != EACCES) return readable && try_sync(readable.get());
  const Fd inside = Fd::open(at, path, O_WRONLY | O_TMPFILE, 0);
  // Mounts with no such files, such as NFS, change their folders synchronously.
  return inside ? ::syncfs(inside.get()) == 0 : is_unsupported(errno);
}

bool is_folder(const std::string& path) {
  struct stat status{};
  if (uninterrupted([&] { return system().fstatat(AT_FDCWD, path.c_str(), &status, 0); }) == 0) {
    return S_ISDIR(status.st_mode);
  }
  if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) fail_os(errno, path, "look it up");
  return false;
}

std::vector<std::string> names_in(Fd folder, const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(folder.get()), ::closedir);
  if (!listing) fail_os(errno, path, "list the folder");
  folder.release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) fail_os(errno, path, "list the folder");
  std::sort(names.begin(), names.end());
  return names;
}

void try_remove(const std::string& path) {
  uninterrupted([&] { return system().unlinkat(AT_FDCWD, path.c_str()); });
}

std::string inside(const std::string& folder, const std::string& name) {
  return folder + (folder.ends_with('/') ? "" : "/") + name;
}

}  // namespace keg::io
