#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <climits>
#include <mutex>
#include <utility>

#include "core/bytes.hpp"
#include "core/cancel.hpp"
#include "core/sizes.hpp"
#include "io/descriptor.hpp"
#include "io/file.hpp"
#include "io/folder.hpp"
#include "io/fork.hpp"
#include "io/memory.hpp"
#include "io/permissions.hpp"
#include "io/target.hpp"
#include "io/temporary.hpp"

// Saving to a path.
namespace keg::io {
namespace {

constexpr std::string_view kNotAtomicAdvice =
    ". If this mount cannot rename files or write them out of order, save with the option `atomic` off";

// The descriptor that a link in /proc/self/fd stands for, if the shell or the caller has placed its writes: a
// standard stream, or one that appends.
std::optional<int> placed_descriptor(const std::string& link) {
  const std::string name = link.substr(link.rfind('/') + 1);
  int fd = -1;
  if (std::from_chars(name.data(), name.data() + name.size(), fd).ptr != name.data() + name.size() ||
      fd < 0 || file_id(beside(link, ".")) != file_id("/proc/self/fd")) {
    return {};
  }
  const bool is_placed = fd == STDOUT_FILENO || fd == STDERR_FILENO || (::fcntl(fd, F_GETFL) & O_APPEND) != 0;
  return is_placed ? std::optional(fd) : std::nullopt;
}

struct Resolved {
  std::string path;
  std::optional<int> descriptor{};
};

Resolved follow_links(std::string path) {
  char link[PATH_MAX];
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks; ++i) {
    const ssize_t size = uninterrupted([&] { return system().readlink(path.c_str(), link, sizeof link); });
    if (size < 0 && errno != EINVAL && errno != ENOENT) fail_os(errno, path, "look it up");
    if (size <= 0) break;
    if (const std::optional<int> fd = placed_descriptor(path)) return {std::move(path), fd};
    const std::string to(link, size);
    path = to[0] == '/' ? to : beside(path, to);
  }
  return {std::move(path)};
}

// The folder and the name that a path's last symbolic link leads to, and the file there now.
class Place {
 public:
  Place(std::string path, const std::string& resolved, const std::optional<struct stat>& old,
        std::vector<Audience> origins)
      : path_(std::move(path)), origins_(std::move(origins)) {
    if (old) old_.emplace(path_, *old);
    name_ = resolved.substr(resolved.rfind('/') + 1);
    folder_ = Fd::open(AT_FDCWD, beside(resolved, ".").c_str(), O_PATH | O_DIRECTORY);
    if (!folder_) fail("open its folder");
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int folder() const { return folder_.get(); }
  [[nodiscard]] const char* name() const { return name_.c_str(); }

  [[noreturn]] void fail(std::string_view action, std::string_view advice = {}) const {
    fail_os(errno, path_, action, advice);
  }

  // For a call that a mount need not have.
  template <class Call>
  void if_supported(std::string_view action, const Call& call) const {
    if (uninterrupted(call) != 0 && !is_unsupported(errno) && errno != EACCES) fail(action);
  }

  // A replacement starts private, so that it is never open to more users than the old file was.
  [[nodiscard]] Fd create(const char* name, int flags) const {
    Fd file = Fd::open(folder(), name, O_WRONLY | flags, old_ ? 0600 : 0666 & widest_mode(origins_));
    if (file) narrow(file, origins_, path_);
    return file;
  }

  void restrict_to(const Audience& origin, const Fd& file) {
    if (std::ranges::count(origins_, origin) != 0) return;
    origins_.push_back(origin);
    narrow(file, origins_, path_);
  }

  void copy_permissions(const Fd& file) const {
    if (old_) old_->give_to(file, widest_mode(origins_));
    narrow(file, origins_, path_);
  }

  void sync(const Fd& file) const {
    if (!try_sync(file.get())) fail("sync it");
  }

  // Network mounts report a failed write only here.
  void close(Fd& file) const {
    if (system().close(file.release()) != 0 && errno != EINTR) fail("close it");
  }

  void sync_folder() const {
    if (!try_sync_folder(folder(), ".")) fail("sync its folder");
  }

  void remove(const char* name) const {
    uninterrupted([&] { return system().unlinkat(folder(), name); });
  }

 private:
  std::string path_;
  std::vector<Audience> origins_;
  std::optional<Permissions> old_;
  Fd folder_;
  std::string name_;
};

class AtomicFile final : public Target {
 public:
  AtomicFile(Place place, bool durable) : place_(std::move(place)), durable_(durable) {
    clear_abandoned(place_.folder());
    // A file with no name leaves nothing behind if the process is killed. It is named through /proc.
    file_ = place_.create(".", O_TMPFILE);
    if (file_ && file_.reopen(O_PATH) && claim(file_)) return;
    // Between its creation and its lock, another save can take the file for abandoned.
    do {
      name_temporary([&](const char* name) { return (file_ = place_.create(name, O_CREAT | O_EXCL)).get(); });
    } while (!claim(file_) || (!try_file_id(place_.folder(), temporary_.c_str()) && errno == ENOENT));
  }

  ~AtomicFile() override {
    if (!temporary_.empty() && birthplace_.is_here()) place_.remove(temporary_.c_str());
  }

  bool is_seekable() const override { return true; }

  std::span<std::byte> reserve(std::uint64_t size) override {
    if (size < sizes().least_direct_write || cloned_) return {};
    place_.if_supported(fmt::format("reserve {} bytes", size),
                        [&] { return system().fallocate(file_.get(), 0, size); });
    reserved_ = std::max(reserved_, size);
    return {};
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const bool large = bytes.size() >= sizes().least_direct_write && !cloned_;
    prepare(offset + bytes.size(), large);
    if (cloned_) return write_differences(offset, bytes);
    const bool aligned = (reinterpret_cast<std::uintptr_t>(bytes.data()) - offset) % kAlignment == 0;
    while (!bytes.empty()) {
      const std::size_t wrote =
          large && aligned && direct_works_ ? write_direct(offset, bytes) : write_cached(offset, bytes);
      offset += wrote;
      bytes = bytes.subspan(wrote);
    }
  }

  void restrict_to(const Audience& origin) override { place_.restrict_to(origin, file_); }

  void share_extents() override {
    const Fd old = Fd::open(place_.folder(), place_.name(), O_RDONLY);
    Fd readable = old ? file_.reopen(O_RDONLY) : Fd();
    if (!readable) return;
    // Even a clone that fails may have left some of the old bytes, which are all written over or cut off.
    reserved_ = UINT64_MAX;
    if (uninterrupted([&] { return system().clone(file_.get(), old.get()); }) == 0)
      cloned_ = std::move(readable);
  }

  void commit() override {
    if (reserved_ > end_ && uninterrupted([&] { return system().ftruncate(file_.get(), end_); }) != 0) {
      place_.fail("set its size");
    }
    place_.copy_permissions(file_);
    direct_ = Fd();
    if (durable_) place_.sync(file_);
    // The lock has to last until the rename, and so does a descriptor.
    const Fd kept(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
    if (!kept) place_.fail("duplicate its descriptor");
    place_.close(file_);
    const bool had_no_name = temporary_.empty();
    if (had_no_name) {
      const std::string self = fmt::format("/proc/self/fd/{}", kept.get());
      name_temporary([&](const char* name) { return system().linkat(self.c_str(), place_.folder(), name); });
    }
    if (uninterrupted(
            [&] { return system().renameat(place_.folder(), temporary_.c_str(), place_.name()); }) != 0) {
      const bool lacking = is_unsupported(errno) || errno == EXDEV || errno == EBUSY;
      place_.fail("rename the new file into place", lacking ? kNotAtomicAdvice : "");
    }
    temporary_.clear();
    system().flock(kept.get(), LOCK_UN);  // which a forked child would otherwise keep
    if (!durable_) return;
    // It was synced with no links, and a file system with no journal keeps their count apart from the folder.
    if (had_no_name) place_.sync(kept);
    place_.sync_folder();
  }

 private:
  static constexpr std::uint64_t kReserveAhead = 64 << 20;

  template <class Create>
  void name_temporary(const Create& create) {
    std::string name = temporary_name();
    if (uninterrupted([&] { return create(name.c_str()); }) < 0) place_.fail("create a file in its folder");
    temporary_ = std::move(name);
  }

  void prepare(std::uint64_t end, bool large) {
    const std::lock_guard lock(mutex_);
    end_ = std::max(end_, end);
    if (!large) return;
    if (durable_ && !std::exchange(tried_direct_, true)) {
      direct_ = file_.reopen(O_WRONLY | O_DIRECT);
      direct_works_ = static_cast<bool>(direct_);
    }
    // Writes that extend a file take turns. This room may not be needed, so lacking it is left for the write
    // to report.
    if (end > reserved_ && may_reserve_) {
      const std::uint64_t from = std::exchange(reserved_, end + std::min(end / 4, kReserveAhead));
      may_reserve_ =
          uninterrupted([&] { return system().fallocate(file_.get(), from, reserved_ - from); }) == 0;
      if (!may_reserve_ && errno == EIO) place_.fail("reserve room");
      if (may_reserve_) return;
      // A refusal can leave the disk full of what was granted first. No write has gone past `end_`.
      if (!is_unsupported(errno) &&
          uninterrupted([&] { return system().ftruncate(file_.get(), end_); }) != 0) {
        place_.fail("set its size");
      }
      reserved_ = from;
    }
  }

  void write_differences(std::uint64_t offset, std::span<const std::byte> bytes) {
    constexpr std::uint64_t kPiece = 64 << 10;
    Buffer buffer;
    while (!bytes.empty()) {
      const std::span<std::byte> there =
          buffer.get(std::min<std::uint64_t>(bytes.size(), kPiece - offset % kPiece));
      const std::span<const std::byte> piece = bytes.first(there.size());
      const bool is_same =
          system().pread(cloned_.get(), there.data(), there.size(), offset) == std::ssize(there) &&
          as_text(there) == as_text(piece);
      const std::size_t done = is_same ? piece.size() : write_cached(offset, piece);
      offset += done;
      bytes = bytes.subspan(done);
    }
  }

  // Whole pages go straight to the disk, and the parts of pages at the ends through the cache. A page that
  // had both kinds of write could be written back from the cache with the old bytes of the other.
  std::size_t write_direct(std::uint64_t offset, std::span<const std::byte> bytes) {
    const std::uint64_t page = sizes().page;
    const std::size_t head = round_up(offset, page) - offset;
    if (bytes.size() < page) return write_cached(offset, bytes);
    if (head != 0) return write_cached(offset, bytes.first(head));
    const ssize_t wrote = uninterrupted(
        [&] { return system().pwrite(direct_.get(), bytes.data(), bytes.size() / page * page, offset); });
    if (wrote > 0) return wrote;
    if (wrote < 0 && !is_unsupported(errno)) place_.fail("write");
    direct_works_ = false;
    return 0;
  }

  std::size_t write_cached(std::uint64_t offset, std::span<const std::byte> bytes) {
    const ssize_t wrote =
        uninterrupted([&] { return system().pwrite(file_.get(), bytes.data(), bytes.size(), offset); });
    if (wrote == 0) errno = EIO;
    if (wrote <= 0) place_.fail("write", is_unsupported(errno) || errno == ESPIPE ? kNotAtomicAdvice : "");
    if (durable_ && bytes.size() >= sizes().least_direct_write) {
      place_.if_supported("write", [&] { return system().write_behind(file_.get(), offset, wrote); });
    }
    return wrote;
  }

  Place place_;
  bool durable_;
  Fd file_;
  // The same file for reading, if it started as a clone of the old one.
  Fd cloned_;
  std::string temporary_;
  Birthplace birthplace_;

  std::mutex mutex_;
  Fd direct_;
  bool tried_direct_ = false;
  std::atomic<bool> direct_works_{false};
  bool may_reserve_ = true;
  std::uint64_t reserved_ = 0;
  std::uint64_t end_ = 0;
};

// Written front to back, which is all that some object-store mounts allow.
class FileInPlace final : public Target {
 public:
  FileInPlace(Place place, bool durable) : place_(std::move(place)), durable_(durable) {
    // Removing the old file first keeps its bytes for whoever has it open or mapped.
    place_.remove(place_.name());
    file_ = place_.create(place_.name(), O_CREAT | O_TRUNC);
    if (!file_) place_.fail("create it");
    id_ = try_file_id(file_.get());
  }

  ~FileInPlace() override {
    if (whole_ || !birthplace_.is_here()) return;
    // A later save may have put its own file there.
    const std::optional<FileId> there = try_file_id(place_.folder(), place_.name());
    if (!id_ || there == id_) place_.remove(place_.name());
  }

  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    write_all(file_.get(), bytes, place_.path());
  }

  void restrict_to(const Audience& origin) override { place_.restrict_to(origin, file_); }

  void commit() override {
    place_.copy_permissions(file_);
    if (durable_) place_.sync(file_);
    place_.close(file_);
    whole_ = true;
    if (durable_) place_.sync_folder();
  }

 private:
  Place place_;
  bool durable_;
  Fd file_;
  std::optional<FileId> id_;
  Birthplace birthplace_;
  bool whole_ = false;
};

// A named pipe or a device, which must not be replaced, or a file with no name, which cannot be.
class SpecialFile final : public Target {
 public:
  SpecialFile(std::string path, bool is_pipe) : path_(std::move(path)) {
    const int flags = O_WRONLY | O_NOCTTY | O_TRUNC | (is_pipe ? O_NONBLOCK : 0);
    // There is no way to wait for a pipe's reader that could also be cancelled.
    while (!(file_ = Fd::open(AT_FDCWD, path_.c_str(), flags)) && is_pipe && errno == ENXIO) {
      check_cancelled();
      ::poll(nullptr, 0, kWaitMilliseconds / 10);
    }
    if (!file_) fail_os(errno, path_, "open it for writing");
  }
  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    write_all(file_.get(), bytes, path_);
  }

 private:
  std::string path_;
  Fd file_;
};

}  // namespace

std::optional<struct stat> replaced_by_save(const std::string& path) {
  check_path(path);
  const std::optional<struct stat> old = look_up(path);
  return old && S_ISREG(old->st_mode) && !follow_links(path).descriptor ? old : std::nullopt;
}

std::unique_ptr<Target> file_target(const std::string& path, bool atomic, bool durable,
                                    std::vector<Audience> origins) {
  check_path(path);
  const std::optional<struct stat> old = look_up(path);
  if (old && !S_ISREG(old->st_mode)) return std::make_unique<SpecialFile>(path, S_ISFIFO(old->st_mode));
  const Resolved resolved = follow_links(path);
  if (resolved.descriptor) return descriptor_target(*resolved.descriptor, path);
  // This is how a link in /proc/self/fd shows a memfd, or a temporary file that was unlinked.
  if (old && old->st_nlink == 0 && resolved.path.ends_with(" (deleted)"))
    return std::make_unique<SpecialFile>(path, false);
  Place place(path, resolved.path, old, std::move(origins));
  if (atomic) return std::make_unique<AtomicFile>(std::move(place), durable);
  return std::make_unique<FileInPlace>(std::move(place), durable);
}

}  // namespace keg::io
