#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <mutex>
#include <random>
#include <utility>

#include "core/bytes.hpp"
#include "io/descriptor.hpp"
#include "io/file.hpp"
#include "io/memory.hpp"
#include "io/target.hpp"

// Saving to a path.
namespace keg::io {
namespace {

constexpr std::string_view kNotAtomicAdvice =
    ". If this mount cannot rename files or write them out of order, save with the option `atomic` off";

// The folder and the name that a path's last symbolic link leads to, and the file there now.
class Place {
 public:
  Place(std::string path, std::optional<struct stat> old) : path_(std::move(path)), old_(old) {
    std::string resolved = path_;
    char link[PATH_MAX];
    constexpr int kMostLinks = 40;
    for (int i = 0; i < kMostLinks; ++i) {
      const ssize_t size = ::readlink(resolved.c_str(), link, sizeof link);
      if (size <= 0) break;
      const std::string to(link, size);
      resolved = to[0] == '/' ? to : beside(resolved, to);
    }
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
    return Fd::open(folder(), name, O_WRONLY | flags, old_ ? 0600 : 0666);
  }

  void copy_permissions(const Fd& file) const {
    if (!old_) return;
    if (uninterrupted([&] { return system().fchown(file.get(), old_->st_uid, old_->st_gid); }) != 0) {
      if_supported("set its group", [&] { return system().fchown(file.get(), -1, old_->st_gid); });
    }
    if_supported("set its permissions", [&] { return system().fchmod(file.get(), old_->st_mode & 0777); });
  }

  // Network mounts report a failed write only here.
  void sync_and_close(Fd& file, bool durable) const {
    if (durable) if_supported("sync it", [&] { return system().fsync(file.get()); });
    if (system().close(file.release()) != 0 && errno != EINTR) fail("close it");
  }

  void sync_folder() const {
    if_supported("sync its folder", [&] {
      const Fd readable = Fd::open(folder(), ".", O_RDONLY | O_DIRECTORY);
      return readable ? system().fsync(readable.get()) : -1;
    });
  }

  void remove(const char* name) const {
    uninterrupted([&] { return system().unlinkat(folder(), name); });
  }

 private:
  std::string path_;
  std::optional<struct stat> old_;
  Fd folder_;
  std::string name_;
};

class AtomicFile final : public Target {
 public:
  AtomicFile(Place place, bool durable) : place_(std::move(place)), durable_(durable) {
    // A file with no name leaves nothing behind if the process is killed. It is named through /proc.
    file_ = place_.create(".", O_TMPFILE);
    if (file_ && file_.reopen(O_PATH)) return;
    name_temporary([&](const char* name) { return (file_ = place_.create(name, O_CREAT | O_EXCL)).get(); });
  }

  ~AtomicFile() override {
    if (!temporary_.empty()) place_.remove(temporary_.c_str());
  }

  bool is_seekable() const override { return true; }

  std::span<std::byte> reserve(std::uint64_t size) override {
    if (size < kLeastLarge) return {};
    place_.if_supported(fmt::format("reserve {} bytes", size),
                        [&] { return system().fallocate(file_.get(), 0, size); });
    reserved_ = size;
    return {};
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const bool large = bytes.size() >= kLeastLarge;
    prepare(offset + bytes.size(), large);
    const bool aligned = (reinterpret_cast<std::uintptr_t>(bytes.data()) - offset) % kPageBytes == 0;
    while (!bytes.empty()) {
      const std::size_t wrote =
          large && aligned && direct_works_ ? write_direct(offset, bytes) : write_cached(offset, bytes);
      offset += wrote;
      bytes = bytes.subspan(wrote);
    }
  }

  void commit() override {
    if (reserved_ > end_ && uninterrupted([&] { return system().ftruncate(file_.get(), end_); }) != 0) {
      place_.fail("set its size");
    }
    place_.copy_permissions(file_);
    if (temporary_.empty()) {
      const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
      name_temporary([&](const char* name) { return system().linkat(self.c_str(), place_.folder(), name); });
    }
    direct_ = Fd();
    place_.sync_and_close(file_, durable_);
    if (uninterrupted(
            [&] { return system().renameat(place_.folder(), temporary_.c_str(), place_.name()); }) != 0) {
      const bool lacking = is_unsupported(errno) || errno == EXDEV || errno == EBUSY;
      place_.fail("rename the new file into place", lacking ? kNotAtomicAdvice : "");
    }
    temporary_.clear();
    if (durable_) place_.sync_folder();
  }

 private:
  static constexpr std::uint64_t kLeastLarge = 1 << 20;
  static constexpr std::uint64_t kReserveAhead = 64 << 20;

  template <class Create>
  void name_temporary(const Create& create) {
    std::random_device random;
    std::string name = fmt::format(".keg-{:08x}{:08x}.tmp", random(), random());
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
      const std::uint64_t from = std::exchange(reserved_, end + kReserveAhead);
      may_reserve_ =
          uninterrupted([&] { return system().fallocate(file_.get(), from, reserved_ - from); }) == 0;
      if (!may_reserve_ && errno == EIO) place_.fail("reserve room");
      if (!may_reserve_ && is_unsupported(errno)) reserved_ = from;
    }
  }

  // Whole pages go straight to the disk, and the parts of pages at the ends through the cache.
  std::size_t write_direct(std::uint64_t offset, std::span<const std::byte> bytes) {
    const std::size_t head = round_up(offset, kPageBytes) - offset;
    if (bytes.size() < kPageBytes) return write_cached(offset, bytes);
    if (head != 0) return write_cached(offset, bytes.first(head));
    const ssize_t wrote = uninterrupted([&] {
      return system().pwrite(direct_.get(), bytes.data(), bytes.size() / kPageBytes * kPageBytes, offset);
    });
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
    if (durable_ && bytes.size() >= kLeastLarge) {
      place_.if_supported("write", [&] { return system().write_behind(file_.get(), offset, wrote); });
    }
    return wrote;
  }

  Place place_;
  bool durable_;
  Fd file_;
  std::string temporary_;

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
  }

  ~FileInPlace() override {
    if (!whole_) place_.remove(place_.name());
  }

  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    write_all(file_.get(), bytes, place_.path());
  }

  void commit() override {
    place_.copy_permissions(file_);
    place_.sync_and_close(file_, durable_);
    whole_ = true;
    if (durable_) place_.sync_folder();
  }

 private:
  Place place_;
  bool durable_;
  Fd file_;
  bool whole_ = false;
};

// A named pipe or a device, which must not be replaced, or a file with no name, which cannot be.
class SpecialFile final : public Target {
 public:
  explicit SpecialFile(std::string path)
      : path_(std::move(path)), file_(Fd::open(AT_FDCWD, path_.c_str(), O_WRONLY | O_NOCTTY | O_TRUNC)) {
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

std::unique_ptr<Target> file_target(const std::string& path, bool atomic, bool durable) {
  check_path(path);
  std::optional<struct stat> old(std::in_place);
  if (uninterrupted([&] { return system().fstatat(AT_FDCWD, path.c_str(), &*old, 0); }) != 0) {
    if (errno != ENOENT) fail_os(errno, path, "look it up");
    old.reset();
  }
  if (old && !S_ISREG(old->st_mode)) return std::make_unique<SpecialFile>(path);
  Place place(path, old);
  // This is how a link in /proc/self/fd shows a memfd, or a temporary file that was unlinked.
  if (old && old->st_nlink == 0 && std::string_view(place.name()).ends_with(" (deleted)")) {
    return std::make_unique<SpecialFile>(path);
  }
  if (atomic) return std::make_unique<AtomicFile>(std::move(place), durable);
  return std::make_unique<FileInPlace>(std::move(place), durable);
}

}  // namespace keg::io
