#include "io/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "io/descriptor.hpp"
#include "io/direct.hpp"
#include "io/memory.hpp"
#include "io/permissions.hpp"

namespace keg::io {
namespace {

// A process may have 65,530 mappings by default, and malloc fails when they are used up.
constexpr int kMostMappings = 16384;
std::atomic<int> live_mappings{0};

// The device is left out, since each host numbers a network mount in its own way. So is the time of the
// inode's last change, which moves when the file is saved over or deleted.
std::uint64_t stamp_of(const struct stat& status) {
  std::uint64_t stamp = stamp_with(0, status.st_ino);
  for (const std::int64_t number : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}) {
    stamp = stamp_with(stamp, number);
  }
  return stamp;
}

class FileReader final : public Reader {
 public:
  FileReader(std::string name, Fd file, std::uint64_t start, std::uint64_t size)
      : Reader(std::move(name), size), file_(std::move(file)), start_(start) {}

  FileReader(std::string path, Fd file, const struct stat& status)
      : FileReader(std::move(path), std::move(file), 0, status.st_size) {
    id_ = {status.st_dev, status.st_ino};
    stamp_ = stamp_of(status);
  }

  std::optional<FileId> file_id() const override { return id_; }
  std::uint64_t stamp() const override { return stamp_; }

  std::optional<Audience> audience() const override {
    // A descriptor's file may be a temporary one with no name, whose mode nobody chose.
    struct stat status{};
    if (!id_ && system().fstatat(file_.get(), "", &status, AT_EMPTY_PATH) == 0 && status.st_nlink == 0)
      return {};
    return audience_of(file_, name());
  }

  void expect_unchanged() const override {
    if (!id_) return;
    struct stat status{};
    if (uninterrupted([&] { return system().fstatat(file_.get(), "", &status, AT_EMPTY_PATH); }) != 0) {
      fail_os(errno, name(), "see whether it has changed");
    }
    if (stamp_of(status) != stamp_) fail(Code::kCorrupt, "it has changed since it was opened: open it again");
  }

  Mapping map(std::uint64_t offset, std::uint64_t size) const override {
    struct stat status{};
    const bool whole = system().fstatat(file_.get(), "", &status, AT_EMPTY_PATH) == 0 &&
                       fits(start_ + offset, size, status.st_size);
    return whole ? map_pages(offset, size) : Mapping{};
  }

  Access access(std::uint64_t offset, std::uint64_t size) const override {
    const bool is_cold = size >= sizes().least_direct_read && direct_.begin(start_ + offset, size);
    return is_cold ? Access::kUncached : Access::kPieces;
  }

  const std::byte* read_uncached(std::uint64_t offset, std::uint64_t size, Buffer& buffer) const override {
    return direct_.read(start_ + offset, size, buffer);
  }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    if (const std::size_t got = read_at(file_.get(), start_ + offset, out, name()); got != out.size()) {
      fail(Code::kTruncated, "it had {} bytes when opened, but now ends before offset {}", size(),
           offset + got + 1);
    }
  }

  Mapping map_pages(std::uint64_t offset, std::uint64_t size) const {
    if (live_mappings >= kMostMappings) return {};
    const std::uint64_t skipped = (start_ + offset) % getpagesize();
    const std::uint64_t mapped = skipped + size;
    void* memory = system().mmap(file_.get(), start_ + offset - skipped, mapped, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_NORESERVE);
    if (memory == MAP_FAILED) return {};
    ++live_mappings;
    const std::shared_ptr<void> owner(memory, [mapped](void* start) {
      ::munmap(start, mapped);
      --live_mappings;
    });
    return {static_cast<std::byte*>(memory) + skipped, owner, true};
  }

  Fd file_;
  std::uint64_t start_;
  std::optional<FileId> id_;
  std::uint64_t stamp_ = 0;
  mutable DirectReads direct_{file_};
};

AtPath open_at_once(int folder, const std::string& name, const std::string& path) {
  check_path(path);
  // Opening a pipe would otherwise wait for its writer. A regular file refuses only while another has a
  // lease.
  Fd file = Fd::open(folder, name.c_str(), O_RDONLY | O_NOCTTY | O_NONBLOCK);
  if (!file && errno == EWOULDBLOCK) file = Fd::open(folder, name.c_str(), O_RDONLY | O_NOCTTY);
  struct stat status{};
  if (!file || uninterrupted([&] { return system().fstatat(file.get(), "", &status, AT_EMPTY_PATH); }) != 0) {
    fail_os(errno, path, "open it");
  }
  if (S_ISDIR(status.st_mode)) return {};
  if (S_ISFIFO(status.st_mode)) return {.pipe = std::move(file)};
  if (!S_ISREG(status.st_mode)) {
    fail(Code::kUnknownFormat, "{}: it is a device, not a file or a pipe", printable(path));
  }
  return {.file = std::make_shared<FileReader>(path, std::move(file), status)};
}

}  // namespace

ReaderPtr file_reader(std::string name, Fd file, std::uint64_t start, std::uint64_t size) {
  return std::make_shared<FileReader>(std::move(name), std::move(file), start, size);
}

AtPath open_path(const std::string& path) {
  AtPath opened = open_at_once(AT_FDCWD, path, path);
  // Until its writer comes, a read would take the pipe for empty.
  if (opened.pipe) wait_until_ready(opened.pipe.get(), POLLIN);
  return opened;
}

ReaderPtr open_file(const std::string& path) { return open_file(Fd(), path, path); }

ReaderPtr open_file(const Fd& folder, const std::string& name, const std::string& path) {
  ReaderPtr file = open_at_once(folder ? folder.get() : AT_FDCWD, name, path).file;
  if (!file) fail(Code::kUnknownFormat, "{}: it is not a regular file", printable(path));
  return file;
}

std::optional<FileId> file_id(const std::string& path) {
  const std::optional<struct stat> status = look_up(path);
  return status ? std::optional(FileId{status->st_dev, status->st_ino}) : std::nullopt;
}

std::optional<FileId> try_file_id(int at, const char* name) {
  struct stat status{};
  const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
  if (uninterrupted([&] { return system().fstatat(at, name, &status, flags); }) != 0) return {};
  return FileId{status.st_dev, status.st_ino};
}

std::optional<struct stat> look_up(const std::string& path) {
  struct stat status{};
  if (uninterrupted([&] { return system().fstatat(AT_FDCWD, path.c_str(), &status, 0); }) == 0) return status;
  if (errno != ENOENT) fail_os(errno, path, "look it up");
  return {};
}

void check_path(const std::string& path) {
  if (path.empty()) fail(Code::kInvalidArgument, "the path is empty");
  if (path.find('\0') != std::string::npos) {
    fail(Code::kInvalidArgument, "the path {} holds a NUL character", quote(path));
  }
}

std::string beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.rfind('/') + 1) + name;
}

}  // namespace keg::io
