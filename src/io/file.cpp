#include "io/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>

#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "io/descriptor.hpp"
#include "io/fork.hpp"
#include "io/memory.hpp"
#include "io/permissions.hpp"

namespace keg::io {
namespace {

using Clock = std::chrono::steady_clock;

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
    return whole ? map_pages(offset, size, PROT_READ | PROT_WRITE) : Mapping{};
  }

  Access access(std::uint64_t offset, std::uint64_t size) const override {
    if (size < sizes().least_direct_read || mostly_cached(offset, size)) return Access::kPieces;
    const std::lock_guard lock(mutex_);
    if (!direct_) direct_ = file_.reopen(O_RDONLY | O_DIRECT);
    direct_pays_ = static_cast<bool>(direct_);
    started_ = Clock::now();
    direct_bytes_ = 0;
    return Access::kUncached;
  }

  const std::byte* read_uncached(std::uint64_t offset, std::uint64_t size, Buffer& buffer) const override {
    if (!direct_pays_) return nullptr;
    const std::uint64_t skipped = (start_ + offset) % kAlignment;
    const std::span<std::byte> pages = buffer.get(round_up(skipped + size, kAlignment));
    const ssize_t got = uninterrupted(
        [&] { return system().pread(direct_.get(), pages.data(), pages.size(), start_ + offset - skipped); });
    if (got < static_cast<ssize_t>(skipped + size)) {
      // The ordinary read meets a real fault again, and reports it.
      direct_pays_ = false;
      return nullptr;
    }
    // Going past the cache saves CPU time only. If the disk is the limit, it is better to leave the cache
    // warm for the next load, or for the other processes that are loading this file now.
    const std::lock_guard lock(mutex_);
    direct_bytes_ += size;
    const std::chrono::duration<double> elapsed = Clock::now() - started_;
    if (elapsed.count() > 0.25 && static_cast<double>(direct_bytes_) < kSlowDisk * elapsed.count()) {
      direct_pays_ = false;
    }
    return pages.data() + skipped;
  }

 private:
  // In bytes a second. Above it, filling the cache can be slower than the disk.
  static constexpr double kSlowDisk = 0.5e9;

  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    if (const std::size_t got = read_at(file_.get(), start_ + offset, out, name()); got != out.size()) {
      fail(Code::kTruncated, "it had {} bytes when opened, but now ends before offset {}", size(),
           offset + got + 1);
    }
  }

  Mapping map_pages(std::uint64_t offset, std::uint64_t size, int protection) const {
    if (live_mappings >= kMostMappings) return {};
    const std::uint64_t skipped = (start_ + offset) % getpagesize();
    const std::uint64_t mapped = skipped + size;
    void* memory = system().mmap(file_.get(), start_ + offset - skipped, mapped, protection,
                                 MAP_PRIVATE | MAP_NORESERVE);
    if (memory == MAP_FAILED) return {};
    ++live_mappings;
    const std::shared_ptr<void> owner(memory, [mapped](void* start) {
      ::munmap(start, mapped);
      --live_mappings;
    });
    return {static_cast<std::byte*>(memory) + skipped, owner, true};
  }

  // For a file that the user may not write, the kernel says that every page is cached.
  bool mostly_cached(std::uint64_t offset, std::uint64_t size) const {
    constexpr int kSamples = 32;
    const Mapping mapping = map_pages(offset, size, PROT_READ);
    if (mapping.data == nullptr) return true;
    int cached = 0;
    for (int i = 0; i < kSamples; ++i) {
      std::byte* at = mapping.data + size / kSamples * i + size / kSamples / 2;
      unsigned char state = 1;
      ::mincore(at - reinterpret_cast<std::uintptr_t>(at) % getpagesize(), 1, &state);
      cached += state & 1;
    }
    return 2 * cached >= kSamples;
  }

  Fd file_;
  std::uint64_t start_;
  std::optional<FileId> id_;
  std::uint64_t stamp_ = 0;

  mutable Mutex mutex_;
  mutable Fd direct_;
  mutable std::atomic<bool> direct_pays_{false};
  mutable Clock::time_point started_;
  mutable std::uint64_t direct_bytes_ = 0;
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
