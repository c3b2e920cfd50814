#include "io/folder.hpp"

#include <fcntl.h>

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
    const Fd parent = Fd::open(AT_FDCWD, beside(folder, ".").c_str(), O_RDONLY | O_DIRECTORY);
    if (parent && uninterrupted([&] { return system().fsync(parent.get()); }) != 0 &&
        !is_unsupported(errno)) {
      fail_os(errno, folder, "sync the folder above it");
    }
  }
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return uninterrupted([&] { return system().fstatat(AT_FDCWD, path.c_str(), &status, 0); }) == 0 &&
         S_ISDIR(status.st_mode);
}

void try_remove(const std::string& path) {
  uninterrupted([&] { return system().unlinkat(AT_FDCWD, path.c_str()); });
}

std::string inside(const std::string& folder, const std::string& name) {
  return folder + (folder.ends_with('/') ? "" : "/") + name;
}

}  // namespace keg::io
