#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "io/system.hpp"

namespace keg::test {

/// While it lives, every file system call of the library goes through `before`, one at a time.
class Faults : public io::System {
 public:
  struct Call {
    std::string_view name;
    int fd = -1;
    int flags = 0;                ///< Of openat.
    std::size_t* size = nullptr;  ///< Of a read or write, which may be shortened.
  };
  /// Returns the errno with which the call fails, or 0 to let it through.
  using Hook = std::function<int(const Call&)>;

  explicit Faults(Hook before) : before_(std::move(before)) { io::set_system(this); }
  ~Faults() override { io::set_system(nullptr); }
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;

  int openat(int folder, const char* path, int flags, mode_t mode) override;
  int close(int fd) override;
  int fstatat(int folder, const char* path, struct stat* status, int flags) override;
  ssize_t read(int fd, void* data, std::size_t size) override;
  ssize_t pread(int fd, void* data, std::size_t size, off_t offset) override;
  ssize_t write(int fd, const void* data, std::size_t size) override;
  ssize_t pwrite(int fd, const void* data, std::size_t size, off_t offset) override;
  void* mmap(int fd, off_t offset, std::size_t size, int protection, int flags) override;
  int fallocate(int fd, off_t offset, off_t size) override;
  int ftruncate(int fd, off_t size) override;
  int fchmod(int fd, mode_t mode) override;
  int fchown(int fd, uid_t owner, gid_t group) override;
  int may_write(const char* path) override;
  ssize_t listxattr(const char* path, char* names, std::size_t size) override;
  ssize_t getxattr(const char* path, const char* name, void* value, std::size_t size) override;
  int fsetxattr(int fd, const char* name, const void* value, std::size_t size) override;
  int fremovexattr(int fd, const char* name) override;
  int write_behind(int fd, off_t offset, off_t size) override;
  int fsync(int fd) override;
  int flock(int fd, int operation) override;
  int linkat(const char* from, int folder, const char* to) override;
  int renameat(int folder, const char* from, const char* to) override;
  int unlinkat(int folder, const char* path) override;
  int mkdir(const char* path) override;
  ssize_t readlink(const char* path, char* target, std::size_t size) override;
  ssize_t getdents(int fd, void* entries, std::size_t size) override;

 private:
  bool fails(const Call& call);

  Hook before_;
  std::mutex mutex_;
};

/// How many descriptors the process has open.
std::size_t open_descriptors();

}  // namespace keg::test
