#include "io/folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstddef>

#include "core/bytes.hpp"
#include "io/file.hpp"

namespace keg::io {

void make_folders(const std::string& path, bool durable) {
  check_path(path);
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (is_folder(folder)) continue;
    if (uninterrupted([&] { return system().mkdir(folder.c_str()); }) != 0 && errno != EEXIST)
      fail_os(errno, folder, "make the folder");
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

void expect_no_broken_link(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    const std::string start = path.substr(0, end = path.find('/', end + 1));
    if (is_folder(start)) continue;
    if (char first = 0; system().readlink(start.c_str(), &first, 1) < 0) return;
    fail(Code::kIo, "{}: the link {} leads to no folder", printable(path), quote(start));
  }
}

bool is_folder(const std::string& path) {
  struct stat status{};
  if (uninterrupted([&] { return system().fstatat(AT_FDCWD, path.c_str(), &status, 0); }) == 0) {
    return S_ISDIR(status.st_mode);
  }
  if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) fail_os(errno, path, "look it up");
  return false;
}

std::vector<FolderEntry> entries_in(const Fd& folder, const std::string& path) {
  std::vector<FolderEntry> entries;
  alignas(dirent64) char buffer[16 << 10];
  while (const ssize_t size =
             uninterrupted([&] { return system().getdents(folder.get(), buffer, sizeof buffer); })) {
    if (size < 0) fail_os(errno, path, "list the folder");
    for (const char* at = buffer; at < buffer + size;
         at += load_number<std::uint16_t>(at + offsetof(dirent64, d_reclen))) {
      const std::string_view name = at + offsetof(dirent64, d_name);
      if (name != "." && name != "..") entries.push_back({std::string(name), at[offsetof(dirent64, d_type)]});
    }
  }
  return entries;
}

}  // namespace keg::io
