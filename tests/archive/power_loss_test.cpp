// What a disk may hold if the power fails during a save.
#include <sys/stat.h>

#include <cstring>
#include <mutex>
#include <random>
#include <utility>

#include "archive/samples.hpp"
#include "io/system.hpp"

namespace keg::test {
namespace {

// Follows one name through a save. Nothing that has not been synced is safe: each write, each change of size
// and the rename reach the disk or do not, whatever became of the others, and a write may be torn.
class Disk : public io::System {
 public:
  Disk(Bytes old, Bytes whole) : old_(std::move(old)), whole_(std::move(whole)) { io::set_system(this); }
  ~Disk() override { io::set_system(nullptr); }

  int outages = 0;
  int torn = 0;

  ssize_t pwrite(int fd, const void* data, std::size_t size, off_t offset) override {
    const auto* bytes = static_cast<const std::byte*>(data);
    note({static_cast<std::size_t>(offset), Bytes(bytes, bytes + size)});
    return System::pwrite(fd, data, size, offset);
  }
  int fallocate(int fd, off_t offset, off_t size) override {
    note({.offset = static_cast<std::size_t>(offset + size)});
    return System::fallocate(fd, offset, size);
  }
  int ftruncate(int fd, off_t size) override {
    note({.offset = static_cast<std::size_t>(size), .truncates = true});
    return System::ftruncate(fd, size);
  }
  int renameat(int folder, const char* from, const char* to) override {
    renamed_ = true;
    cut_power();
    return System::renameat(folder, from, to);
  }
  int fsync(int fd) override {
    struct stat status{};
    fstat(fd, &status);
    if (S_ISDIR(status.st_mode)) {
      rename_is_safe_ = renamed_;
    } else {
      for (const Change& change : std::exchange(pending_, {})) apply(change, change.bytes.size(), safe_);
    }
    cut_power();
    return 0;
  }

  [[nodiscard]] bool surely_holds_the_new_file() const {
    return rename_is_safe_ && pending_.empty() && safe_ == whole_;
  }

 private:
  struct Change {
    std::size_t offset;
    Bytes bytes{};
    bool truncates = false;
  };

  static void apply(const Change& change, std::size_t size, Bytes& file) {
    if (change.truncates || file.size() < change.offset + size) file.resize(change.offset + size);
    if (size != 0) std::memcpy(&file[change.offset], change.bytes.data(), size);
  }

  void note(Change change) {
    const std::lock_guard lock(mutex_);
    pending_.push_back(std::move(change));
    cut_power();
  }

  void cut_power() {
    for (int i = 0; i < 8; ++i, ++outages) {
      if (!rename_is_safe_ && (!renamed_ || random_() % 4 == 0)) continue;  // the name leads to the old file
      Bytes file = safe_;
      std::vector<const Change*> order;
      order.reserve(pending_.size());
      for (const Change& change : pending_) order.push_back(&change);
      std::ranges::shuffle(order, random_);
      for (const Change* change : order) {
        if (random_() % 3 != 0) apply(*change, change->bytes.size() / (1 + random_() % 2), file);
      }
      if (file != whole_ && file != old_) ++torn;
    }
  }

  Bytes old_;
  Bytes whole_;
  Bytes safe_;
  std::vector<Change> pending_;
  bool renamed_ = false;
  bool rename_is_safe_ = false;
  std::mutex mutex_;
  std::mt19937 random_{1};
};

TEST(PowerLoss, LeavesTheOldFileOrTheNewAndAfterTheSaveTheNew) {
  TempDir folder;
  const Value state = large_state();
  for (Way way : ways()) {
    for (const bool durable : {true, false}) {
      way.options.durable = durable;
      save(folder / "run", "old", {.format = "keg"});
      Disk disk(saved("old"), saved(state, way.options));
      save(folder / "run", state, way.options);
      EXPECT_GT(disk.outages, 30);
      // A save that does not sync shows that the simulation can tell.
      EXPECT_EQ(disk.torn == 0, durable) << way.name;
      EXPECT_EQ(disk.surely_holds_the_new_file(), durable) << way.name;
    }
  }
}

}  // namespace
}  // namespace keg::test
