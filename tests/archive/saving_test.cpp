// A save replaces a file whole or not at all, whatever goes wrong.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <set>

#include "archive/samples.hpp"
#include "support/faults.hpp"

namespace keg::test {
namespace {

namespace fs = std::filesystem;
using Call = Faults::Call;
using Names = std::vector<std::string>;

bool wants_unnamed_file(const Call& call) { return (call.flags & O_TMPFILE) == O_TMPFILE; }

class Saving : public testing::Test {
 protected:
  TempDir folder_;
  fs::path path_ = folder_ / "run";
  Value state_ = large_state();
  Bytes old_ = saved("the old file");

  void SetUp() override { write_file(path_, old_); }
};

TEST_F(Saving, AFailureOfAnyCallLeavesTheOldFileOrTheNew) {
  const std::size_t descriptors = open_descriptors();
  for (const Way& way : ways()) {
    const Bytes whole = saved(state_, way.options);
    for (const int error : {EIO, ENOSPC}) {
      for (int n = 0, calls = 1; n < calls; ++n) {
        write_file(path_, old_);
        std::string_view failed;
        bool threw = false;
        calls = 0;
        try {
          const Faults faults([&](const Call& call) {
            // Half of the runs are on a file system with no unnamed files.
            if (error == ENOSPC && wants_unnamed_file(call)) return EOPNOTSUPP;
            if (calls++ == n) failed = call.name;
            return calls - 1 == n ? error : 0;
          });
          save(path_, state_, way.options);
        } catch (const Error& thrown) {
          threw = true;
          calls = n + 2;
          EXPECT_EQ(thrown.os_error(), error);
          EXPECT_TRUE(std::string_view(thrown.what()).starts_with(path_.native())) << thrown.what();
        }
        SCOPED_TRACE(testing::Message() << way.name << ", call " << n << ", " << failed);
        const Bytes now = read_file(path_);
        ASSERT_TRUE(now == whole || (threw && now == old_));
        ASSERT_TRUE(threw || (failed != "pwrite" && failed != "fsync" && failed != "renameat"));
        ASSERT_EQ(folder_.names(), Names{"run"});
      }
    }
  }
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST_F(Saving, AKillAtAnyCallLeavesTheOldFileOrTheNew) {
  const Bytes whole = saved(state_);
  int status = SIGKILL;
  int n = 0;
  for (; WIFSIGNALED(status); ++n) {
    write_file(path_, old_);
    const pid_t child = fork();
    if (child == 0) {
      int calls = 0;
      const Faults faults([&](const Call&) { return calls++ == n ? raise(SIGKILL) : 0; });
      save(path_, state_, {.threads = 1});
      _exit(0);
    }
    waitpid(child, &status, 0);
    const Bytes now = read_file(path_);
    ASSERT_TRUE(now == whole || (WIFSIGNALED(status) && now == old_)) << "call " << n;
  }
  EXPECT_GT(n, 10);
}

TEST_F(Saving, ACallbackThatThrowsOrCancelsLeavesTheOldFile) {
  for (Way way : ways()) {
    way.options.threads = 1;
    way.options.progress = [](std::uint64_t, std::uint64_t) { throw std::domain_error("mine"); };
    EXPECT_THROW(save(path_, state_, way.options), std::domain_error);
    way.options = {.format = way.options.format, .cancelled = [] { return true; }};
    EXPECT_FAILS(save(path_, state_, way.options), Code::kCancelled);
  }
  EXPECT_EQ(read_file(path_), old_);
  EXPECT_EQ(folder_.names(), Names{"run"});
}

TEST_F(Saving, ProgressRisesToTheTotalOnTheCallingThread) {
  for (Way way : ways()) {
    std::pair<std::uint64_t, std::uint64_t> last;
    const ProgressCallback note = [&, caller = gettid()](std::uint64_t done, std::uint64_t total) {
      EXPECT_EQ(gettid(), caller);
      EXPECT_GT(done, last.first);
      last = {done, total};
    };
    way.options.progress = note;
    save(path_, state_, way.options);
    const std::uint64_t bytes = open(path_).verify().bytes;
    EXPECT_EQ(last, std::pair(bytes, bytes));
    last = {};
    EXPECT_EQ(load(path_, {.progress = note}), state_);
    EXPECT_EQ(last, std::pair(bytes, bytes));
  }
}

TEST_F(Saving, SyncsTheFileThenRenamesThenSyncsItsLinkAndTheFolder) {
  Names order;
  const Faults faults([&](const Call& call) {
    if (call.name == "fsync" || call.name == "renameat" || call.name == "pwrite")
      order.emplace_back(call.name);
    return 0;
  });
  save(path_, 1);
  save(path_, 2, {.durable = false});
  EXPECT_EQ(order, (Names{"pwrite", "fsync", "renameat", "fsync", "fsync", "pwrite", "renameat"}));
}

TEST_F(Saving, MappedTensorsCanBeSavedOverTheirOwnFile) {
  for (const bool atomic : {true, false}) {
    save(path_, state_);
    const Value mapped = load(path_, {.mmap = true});
    const Archive lazy = open(path_);
    save(path_, mapped["mask"], {.atomic = atomic});
    EXPECT_EQ(load(path_), state_["mask"]);
    EXPECT_EQ(mapped, state_);
    save(path_, lazy.tree(), {.atomic = atomic});
    EXPECT_EQ(load(path_), state_);
  }
}

TEST_F(Saving, KeepsPermissionsAndLinks) {
  const auto mode = [](const fs::path& path) { return static_cast<int>(fs::status(path).permissions()); };
  const mode_t before = umask(022);
  for (const bool atomic : {true, false}) {
    fs::remove(path_);
    save(path_, 1, {.atomic = atomic});
    EXPECT_EQ(mode(path_), 0644);
    fs::permissions(path_, fs::perms{0640});
    save(path_, 2, {.atomic = atomic});
    EXPECT_EQ(mode(path_), 0640);
  }
  umask(before);

  fs::create_directory(folder_ / "sub");
  fs::create_symlink("../run", folder_ / "sub/link");
  fs::create_symlink("sub/link", folder_ / "latest");
  fs::create_symlink("not yet", folder_ / "dangling");
  save(folder_ / "latest", 3);
  save(folder_ / "dangling", 4);
  EXPECT_TRUE(fs::is_symlink(folder_ / "latest") && fs::is_symlink(folder_ / "sub/link"));
  EXPECT_EQ(load(path_), Value(3));
  EXPECT_EQ(load(folder_ / "not yet"), Value(4));
}

TEST_F(Saving, SkipsTheCallsThatAMountLacks) {
  const std::set<std::string_view> optional{"fallocate",    "fchmod", "fchown",
                                            "write_behind", "linkat", "mmap"};
  for (const int error : {EOPNOTSUPP, ENOSYS, EINVAL, EPERM}) {
    bool can_rename = true;
    const Faults faults([&](const Call& call) {
      const bool lacking =
          optional.contains(call.name) || wants_unnamed_file(call) || (call.flags & O_DIRECT) != 0;
      return lacking || (call.name == "renameat" && !can_rename) ? error : 0;
    });
    for (const Way& way : ways()) {
      save(path_, state_, way.options);
      EXPECT_EQ(load(path_, {.mmap = true}), state_);
    }
    can_rename = false;
    EXPECT_FAILS(save(path_, 1, {.format = "keg"}), Code::kIo, "rename", "`atomic`");
    EXPECT_EQ(load(path_), state_);
    save(path_, 1, {.format = "keg", .atomic = false});
    EXPECT_EQ(load(path_), Value(1));
    EXPECT_EQ(folder_.names(), Names{"run"});
  }
}

TEST_F(Saving, InterruptedAndShortCallsChangeNothing) {
  for (Way way : ways()) {
    const Bytes whole = saved(state_, way.options);
    std::minstd_rand random;
    const Faults faults([&](const Call& call) {
      if (call.size != nullptr) *call.size = std::min<std::size_t>(*call.size, *call.size / 3 + 5);
      return random() % 3 == 0 ? EINTR : 0;
    });
    for (const bool atomic : {true, false}) {
      way.options.atomic = atomic;
      way.options.threads = 1;
      save(path_, state_, way.options);
      EXPECT_TRUE(read_file(path_) == whole);
      EXPECT_EQ(load(path_, {.threads = 1}), state_);
    }
  }
}

TEST_F(Saving, TheBytesDependOnTheInputAlone) {
  for (Way way : ways()) {
    for (int i = 0; i < 16; ++i) way.options.metadata["key " + std::to_string(i * 7 % 16)] = "value";
    const Bytes whole = saved(state_, way.options);
    for (const int threads : {1, 2, 7}) {
      way.options.threads = threads;
      way.options.durable = threads != 2;
      way.options.memory_budget = threads << 24;
      save(path_, state_, way.options);
      EXPECT_TRUE(read_file(path_) == whole) << way.name;
      std::ostringstream stream;
      save(stream, open(path_).tree(), way.options);
      EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(stream.view())), whole)) << way.name;
    }
  }
}

TEST_F(Saving, NamesWhatIsWrongWithTheCall) {
  EXPECT_FAILS(save(folder_ / "no/such.keg", 1), Code::kNotFound, "no/such.keg", "folder");
  EXPECT_FAILS(save(folder_.path(), 1), Code::kIo, "Is a directory");
  EXPECT_FAILS(save("", 1), Code::kInvalidArgument, "empty");
  EXPECT_FAILS(save(path_.native() + std::string("\0x", 2), 1), Code::kInvalidArgument, "NUL");
  EXPECT_FAILS(save(path_, 1, {.format = "hdf5"}), Code::kInvalidArgument, "hdf5", "safetensors");
  EXPECT_FAILS(save(path_, 1, {.threads = -1}), Code::kInvalidArgument, "threads");
  EXPECT_FAILS(save(path_, state_, {.format = "safetensors", .compression = Compression::kAuto}),
               Code::kUnsupported, "compress");
  EXPECT_FAILS(save(path_, 1, {.format = "safetensors", .atomic = false}), Code::kUnsupported, "run",
               "integer");
  EXPECT_FAILS(save("/dev/full", 1), Code::kIo, "No space left");
  EXPECT_EQ(read_file(path_), old_);
}

}  // namespace
}  // namespace keg::test
