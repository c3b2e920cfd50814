#include "io/system.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>

#include "core/once.hpp"
#include "core/text.hpp"

namespace keg::io {
namespace {

System* replacement_system = nullptr;

}  // namespace

int System::openat(int folder, const char* path, int flags, mode_t mode) {
  return ::openat(folder, path, flags, mode);
}
int System::mkdir(const char* path) { return ::mkdir(path, 0777); }
ssize_t System::readlink(const char* path, char* target, std::size_t size) {
  return ::readlink(path, target, size);
}
ssize_t System::getdents(int fd, void* entries, std::size_t size) {
  return ::syscall(SYS_getdents64, fd, entries, size);
}
int System::close(int fd) { return ::close(fd); }
int System::fstatat(int folder, const char* path, struct stat* status, int flags) {
  return ::fstatat(folder, path, status, flags);
}
ssize_t System::read(int fd, void* data, std::size_t size) { return ::read(fd, data, size); }
ssize_t System::pread(int fd, void* data, std::size_t size, off_t offset) {
  return ::pread(fd, data, size, offset);
}
ssize_t System::write(int fd, const void* data, std::size_t size) { return ::write(fd, data, size); }
ssize_t System::pwrite(int fd, const void* data, std::size_t size, off_t offset) {
  return ::pwrite(fd, data, size, offset);
}
void* System::mmap(int fd, off_t offset, std::size_t size, int protection, int flags) {
  return ::mmap(nullptr, size, protection, flags, fd, offset);
}
int System::clone(int to, int from) { return ::ioctl(to, FICLONE, from); }
int System::fallocate(int fd, off_t offset, off_t size) { return ::fallocate(fd, 0, offset, size); }
int System::ftruncate(int fd, off_t size) { return ::ftruncate(fd, size); }
int System::fchmod(int fd, mode_t mode) { return ::fchmod(fd, mode); }
int System::fchown(int fd, uid_t owner, gid_t group) { return ::fchown(fd, owner, group); }
int System::may_write(const char* path) { return ::faccessat(AT_FDCWD, path, W_OK, AT_EACCESS); }
ssize_t System::listxattr(const char* path, char* names, std::size_t size) {
  return ::listxattr(path, names, size);
}
ssize_t System::getxattr(const char* path, const char* name, void* value, std::size_t size) {
  return ::getxattr(path, name, value, size);
}
int System::fsetxattr(int fd, const char* name, const void* value, std::size_t size) {
  return ::fsetxattr(fd, name, value, size, 0);
}
int System::fremovexattr(int fd, const char* name) { return ::fremovexattr(fd, name); }
int System::write_behind(int fd, off_t offset, off_t size) {
  return ::sync_file_range(fd, offset, size, SYNC_FILE_RANGE_WRITE);
}
int System::fsync(int fd) { return ::fsync(fd); }
int System::flock(int fd, int operation) { return ::flock(fd, operation); }
int System::linkat(const char* from, int folder, const char* to) {
  return ::linkat(AT_FDCWD, from, folder, to, AT_SYMLINK_FOLLOW);
}
int System::renameat(int folder, const char* from, const char* to) {
  return ::renameat(folder, from, folder, to);
}
int System::unlinkat(int folder, const char* path) { return ::unlinkat(folder, path, 0); }

System& system() {
  return replacement_system != nullptr ? *replacement_system : once([] { return System(); });
}

void set_system(System* replacement) { replacement_system = replacement; }

bool is_unsupported(int error) {
  return error == ENOSYS || error == EOPNOTSUPP || error == EINVAL || error == EPERM;
}

bool try_sync(int fd) {
  return uninterrupted([&] { return system().fsync(fd); }) == 0 || (is_unsupported(errno) && errno != EPERM);
}

void fail_os(int error, std::string_view name, std::string_view action, std::string_view advice) {
  throw Error(error == ENOENT ? Code::kNotFound : Code::kIo,
              fmt::format("{}: cannot {}: {}{}", printable(name), action,
                          std::generic_category().message(error), advice),
              error);
}

Fd::~Fd() {
  if (fd_ < 0) return;
  const int error = errno;
  system().close(fd_);
  errno = error;
}

Fd Fd::open(int folder, const char* path, int flags, mode_t mode) {
  return Fd(uninterrupted([&] { return system().openat(folder, path, flags | O_CLOEXEC, mode); }));
}

Fd Fd::reopen(int flags) const { return open(AT_FDCWD, fmt::format("/proc/self/fd/{}", fd_).c_str(), flags); }

}  // namespace keg::io
