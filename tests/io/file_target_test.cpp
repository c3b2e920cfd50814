#include <fcntl.h>

#include <csignal>
#include <set>

#include "io/folder.hpp"
#include "io/memory.hpp"
#include "io/target.hpp"
#include "io/temporary.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/sizes.hpp"
#include "support/values.hpp"

namespace keg::test {
namespace {

using Names = std::vector<std::string>;

std::unique_ptr<io::Target> started(const std::filesystem::path& path, std::string_view text,
                                    bool atomic = true) {
  std::unique_ptr<io::Target> target = io::file_target(path, atomic, true);
  target->write(0, std::as_bytes(std::span(text)));
  return target;
}

std::string text_in(const std::filesystem::path& path) {
  const Bytes bytes = read_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

int without_tmpfile(const Faults::Call& call) {
  return (call.flags & O_TMPFILE) == O_TMPFILE ? EOPNOTSUPP : 0;
}

TEST(FileTarget, ASyncThatIsRefusedIsAnError) {
  const TempDir folder;
  for (const bool atomic : {true, false}) {
    for (const int error : {EACCES, EPERM, EROFS, EIO}) {
      for (int spared = 0; spared < (atomic ? 3 : 2); ++spared) {
        write_file(folder / "file", "old");
        int syncs = 0;
        const Faults faults(
            [&](const Faults::Call& call) { return call.name == "fsync" && syncs++ == spared ? error : 0; });
        EXPECT_FAILS(started(folder / "file", "new", atomic)->commit(), Code::kIo, "cannot sync");
        if (atomic) {
          EXPECT_EQ(text_in(folder / "file"), spared == 0 ? "old" : "new");
        }
      }
      const Faults faults([&](const Faults::Call& call) { return call.name == "fsync" ? error : 0; });
      EXPECT_FAILS(io::make_folders(folder / "new", true), Code::kIo, "cannot sync");
      std::filesystem::remove(folder / "new");
    }
  }
}

TEST(FileTarget, TheTemporaryNameLastsOnlyUntilTheRename) {
  const TempDir folder;
  Names calls_while_named;
  const Faults faults([&](const Faults::Call& call) {
    if (!folder.names().empty() && folder.names()[0] != "file") calls_while_named.emplace_back(call.name);
    return 0;
  });
  started(folder / "file", "new")->commit();
  EXPECT_EQ(calls_while_named, Names{"renameat"});
}

TEST(FileTarget, ClearsWhatTheDeadLeftAndNothingElse) {
  for (const bool has_tmpfile : {true, false}) {
    const TempDir folder;
    const Names others{".keg-0123.tmp", ".keg-0123456789abcdef.tmp.keep", ".keg-0123456789abcdeg.tmp"};
    for (const std::string& name : others) write_file(folder / name, "");
    EXPECT_FALSE(child_succeeds(start_child([&] {
      const Faults faults([&](const Faults::Call& call) {
        if (call.name == "renameat") ::raise(SIGKILL);
        return has_tmpfile ? 0 : without_tmpfile(call);
      });
      started(folder / "dead", "dead")->commit();
      return true;
    })));
    ASSERT_EQ(folder.names().size(), others.size() + 1);
    {
      const Faults faults([](const Faults::Call& call) { return call.name == "flock" ? ENOLCK : 0; });
      EXPECT_TRUE(started(folder / "abandoned", ""));
      EXPECT_EQ(folder.names().size(), others.size() + 1) << "its lock could not be taken";
    }

    // Another save looks through the folder at each step of this one.
    const io::Fd listed = io::Fd::open(AT_FDCWD, folder.path().c_str(), O_RDONLY);
    {
      const Faults faults([&](const Faults::Call& call) {
        if (call.name == "renameat" || call.name == "fsync") {
          EXPECT_TRUE(child_succeeds(start_child([&] {
            io::set_system(nullptr);
            io::clear_abandoned(listed.get());
            return true;
          })));
        }
        return has_tmpfile ? 0 : without_tmpfile(call);
      });
      started(folder / "live", "live")->commit();
    }
    Names expected = others;
    expected.emplace_back("live");
    EXPECT_EQ(folder.names(), expected);
    EXPECT_EQ(text_in(folder / "live"), "live");
  }
}

TEST(FileTarget, StartsAgainIfItsFileIsClearedBeforeItIsLocked) {
  const TempDir folder;
  bool was_cleared = false;
  const Faults faults([&](const Faults::Call& call) {
    if (call.name == "flock" && !std::exchange(was_cleared, true))
      std::filesystem::remove(folder / folder.names().at(0));
    return without_tmpfile(call);
  });
  started(folder / "file", "new")->commit();
  EXPECT_TRUE(was_cleared);
  EXPECT_EQ(folder.names(), Names{"file"});
}

TEST(FileTarget, AChildsCopyLeavesTheFileAlone) {
  const TempDir folder;
  const Faults faults(without_tmpfile);
  for (const bool atomic : {true, false}) {
    std::unique_ptr<io::Target> target = started(folder / "file", atomic ? "first" : "second", atomic);
    EXPECT_TRUE(child_succeeds(start_child([&] {
      target.reset();
      return true;
    })));
    target->commit();
    EXPECT_EQ(text_in(folder / "file"), atomic ? "first" : "second");
  }
}

TEST(FileTarget, AbandoningOneLeavesALaterSavesFile) {
  const TempDir folder;
  std::unique_ptr<io::Target> abandoned = started(folder / "file", "first", false);
  started(folder / "file", "second")->commit();
  abandoned.reset();
  EXPECT_EQ(text_in(folder / "file"), "second");
}

// Notes which pages get each kind of write. It grants O_DIRECT on any file system.
class PageWatcher final : public io::System {
 public:
  PageWatcher() { io::set_system(this); }
  ~PageWatcher() override { io::set_system(nullptr); }

  int openat(int folder, const char* path, int flags, mode_t mode) override {
    const int fd = System::openat(folder, path, flags & ~O_DIRECT, mode);
    if ((flags & O_DIRECT) != 0) direct_fd_ = fd;
    return fd;
  }
  ssize_t pwrite(int fd, const void* data, std::size_t size, off_t offset) override {
    for (std::uint64_t page = offset / sizes().page; page * sizes().page < offset + size; ++page) {
      (fd == direct_fd_ ? direct : cached).insert(page);
    }
    return System::pwrite(fd, data, size, offset);
  }

  std::set<std::uint64_t> direct;
  std::set<std::uint64_t> cached;

 private:
  int direct_fd_ = -1;
};

TEST(FileTarget, NoPageIsWrittenBothPastTheCacheAndThroughIt) {
  const TempDir folder;
  const Tensor tensor = random_tensor(DType::kU8, {5 << 20});
  io::Buffer buffer;
  const std::span<std::byte> bytes = buffer.get(tensor.byte_size());
  std::ranges::copy(tensor.bytes(), bytes.begin());
  for (const std::uint64_t page : {4 << 10, 16 << 10, 64 << 10}) {
    const WithSizes chosen({.page = std::max(page, sizes().page)});
    PageWatcher watcher;
    const std::unique_ptr<io::Target> target = io::file_target(folder / "file", true, true);
    std::uint64_t at = 0;
    for (const std::uint64_t end : {4100, (1 << 20) + 8192, (1 << 20) + 9000, (3 << 20) + 20480, 5 << 20}) {
      target->write(at, bytes.subspan(at, end - at));
      at = end;
    }
    target->commit();
    EXPECT_FALSE(watcher.direct.empty());
    for (const std::uint64_t number : watcher.cached) EXPECT_FALSE(watcher.direct.contains(number)) << page;
    EXPECT_TRUE(std::ranges::equal(read_file(folder / "file"), bytes));
  }
}

}  // namespace
}  // namespace keg::test
