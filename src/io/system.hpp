#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <string_view>
#include <utility>

namespace keg::io {

/// The system calls that touch files, so that a test can fail, shorten or forget any of them. Each returns
/// what its namesake does, and sets errno.
class System {
 public:
  virtual ~System() = default;

  virtual int openat(int folder, const char* path, int flags, mode_t mode);
  virtual int close(int fd);
  virtual int fstatat(int folder, const char* path, struct stat* status, int flags);
  virtual ssize_t read(int fd, void* data, std::size_t size);
  virtual ssize_t pread(int fd, void* data, std::size_t size, off_t offset);
  virtual ssize_t write(int fd, const void* data, std::size_t size);
  virtual ssize_t pwrite(int fd, const void* data, std::size_t size, off_t offset);
  virtual void* mmap(int fd, off_t offset, std::size_t size, int protection, int flags);
  virtual int fallocate(int fd, off_t offset, off_t size);
  /// FICLONE: makes `to` a copy of `from` that shares its extents.
  virtual int clone(int to, int from);
  virtual int ftruncate(int fd, off_t size);
  virtual int fchmod(int fd, mode_t mode);
  virtual int fchown(int fd, uid_t owner, gid_t group);
  /// faccessat with W_OK, for the effective user.
  virtual int may_write(const char* path);
  virtual ssize_t listxattr(const char* path, char* names, std::size_t size);
  virtual ssize_t getxattr(const char* path, const char* name, void* value, std::size_t size);
  virtual int fsetxattr(int fd, const char* name, const void* value, std::size_t size);
  virtual int fremovexattr(int fd, const char* name);
  /// sync_file_range, to start writing without waiting.
  virtual int write_behind(int fd, off_t offset, off_t size);
  virtual int fsync(int fd);
  virtual int flock(int fd, int operation);
  /// Follows `from` if it is a symbolic link.
  virtual int linkat(const char* from, int folder, const char* to);
  virtual int renameat(int folder, const char* from, const char* to);
  virtual int unlinkat(int folder, const char* path);
  virtual int mkdir(const char* path);
  virtual ssize_t readlink(const char* path, char* target, std::size_t size);
  virtual ssize_t getdents(int fd, void* entries, std::size_t size);
};

System& system();
/// For tests, while no call is running. Null puts the real one back.
void set_system(System* replacement);

/// Makes a call until no signal interrupts it.
template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// Whether the error means that a file system lacks a call, and not that the call went wrong.
bool is_unsupported(int error);

/// fsync, where a file system that has no such call counts as having done it. A refusal does not.
[[nodiscard]] bool try_sync(int fd);

/// Throws kIo, or kNotFound for a missing file: "NAME: cannot ACTION: No space left on device ADVICE".
[[noreturn]] void fail_os(int error, std::string_view name, std::string_view action,
                          std::string_view advice = {});

/// Owns a file descriptor.
class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  /// Not valid, with errno set, on failure.
  static Fd open(int folder, const char* path, int flags, mode_t mode = 0);
  /// The same file with other flags, whatever has become of its name.
  [[nodiscard]] Fd reopen(int flags) const;

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

}  // namespace keg::io
