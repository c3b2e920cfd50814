#include "support/faults.hpp"

#include <sys/mman.h>

#include <filesystem>

namespace keg::test {

bool Faults::fails(const Call& call) {
  const std::lock_guard lock(mutex_);
  const int error = before_(call);
  if (error != 0) errno = error;
  return error != 0;
}

// Linux releases the descriptor even when close fails.
int Faults::close(int fd) {
  const int result = System::close(fd);
  return fails({.name = "close", .fd = fd}) ? -1 : result;
}

int Faults::openat(int folder, const char* path, int flags, mode_t mode) {
  return fails({.name = "openat", .flags = flags}) ? -1 : System::openat(folder, path, flags, mode);
}
int Faults::fstatat(int folder, const char* path, struct stat* status, int flags) {
  return fails({.name = "fstatat"}) ? -1 : System::fstatat(folder, path, status, flags);
}
ssize_t Faults::read(int fd, void* data, std::size_t size) {
  return fails({.name = "read", .fd = fd, .size = &size}) ? -1 : System::read(fd, data, size);
}
ssize_t Faults::pread(int fd, void* data, std::size_t size, off_t offset) {
  return fails({.name = "pread", .fd = fd, .size = &size}) ? -1 : System::pread(fd, data, size, offset);
}
ssize_t Faults::write(int fd, const void* data, std::size_t size) {
  return fails({.name = "write", .fd = fd, .size = &size}) ? -1 : System::write(fd, data, size);
}
ssize_t Faults::pwrite(int fd, const void* data, std::size_t size, off_t offset) {
  return fails({.name = "pwrite", .fd = fd, .size = &size}) ? -1 : System::pwrite(fd, data, size, offset);
}
void* Faults::mmap(int fd, off_t offset, std::size_t size, int protection, int flags) {
  return fails({.name = "mmap", .fd = fd}) ? MAP_FAILED : System::mmap(fd, offset, size, protection, flags);
}
int Faults::fallocate(int fd, off_t offset, off_t size) {
  return fails({.name = "fallocate", .fd = fd}) ? -1 : System::fallocate(fd, offset, size);
}
int Faults::ftruncate(int fd, off_t size) {
  return fails({.name = "ftruncate", .fd = fd}) ? -1 : System::ftruncate(fd, size);
}
int Faults::fchmod(int fd, mode_t mode) {
  return fails({.name = "fchmod", .fd = fd}) ? -1 : System::fchmod(fd, mode);
}
int Faults::fchown(int fd, uid_t owner, gid_t group) {
  return fails({.name = "fchown", .fd = fd}) ? -1 : System::fchown(fd, owner, group);
}
int Faults::may_write(const char* path) { return fails({"faccessat"}) ? -1 : System::may_write(path); }
ssize_t Faults::listxattr(const char* path, char* names, std::size_t size) {
  return fails({"listxattr"}) ? -1 : System::listxattr(path, names, size);
}
ssize_t Faults::getxattr(const char* path, const char* name, void* value, std::size_t size) {
  return fails({"getxattr"}) ? -1 : System::getxattr(path, name, value, size);
}
int Faults::fsetxattr(int fd, const char* name, const void* value, std::size_t size) {
  return fails({"fsetxattr", fd}) ? -1 : System::fsetxattr(fd, name, value, size);
}
int Faults::fremovexattr(int fd, const char* name) {
  return fails({"fremovexattr", fd}) ? -1 : System::fremovexattr(fd, name);
}
int Faults::write_behind(int fd, off_t offset, off_t size) {
  return fails({.name = "write_behind", .fd = fd}) ? -1 : System::write_behind(fd, offset, size);
}
int Faults::fsync(int fd) { return fails({.name = "fsync", .fd = fd}) ? -1 : System::fsync(fd); }
int Faults::flock(int fd, int operation) { return fails({"flock", fd}) ? -1 : System::flock(fd, operation); }
int Faults::linkat(const char* from, int folder, const char* to) {
  return fails({.name = "linkat"}) ? -1 : System::linkat(from, folder, to);
}
int Faults::renameat(int folder, const char* from, const char* to) {
  return fails({.name = "renameat"}) ? -1 : System::renameat(folder, from, to);
}
int Faults::unlinkat(int folder, const char* path) {
  return fails({.name = "unlinkat"}) ? -1 : System::unlinkat(folder, path);
}
int Faults::mkdir(const char* path) { return fails({"mkdir"}) ? -1 : System::mkdir(path); }
ssize_t Faults::readlink(const char* path, char* target, std::size_t size) {
  return fails({"readlink"}) ? -1 : System::readlink(path, target, size);
}
ssize_t Faults::getdents(int fd, void* entries, std::size_t size) {
  return fails({"getdents", fd}) ? -1 : System::getdents(fd, entries, size);
}

std::size_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace keg::test
