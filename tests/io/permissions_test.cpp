#include <sys/xattr.h>

#include <map>

#include "io/target.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/writer.hpp"

// What a save keeps of the file that it replaces, and how much of the disk it takes.
namespace keg::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAccessAcl = "system.posix_acl_access";

// The owner reads and writes, and user 1234 reads. The group and the others do nothing.
const Bytes kOneReader = from_hex(
    "02000000 0100 0600 ffffffff  0200 0400 d2040000  0400 0000 ffffffff  1000 0400 ffffffff  2000 0000 "
    "ffffffff");

void set_attribute(const fs::path& path, const char* name, const Bytes& value) {
  ASSERT_EQ(::setxattr(path.c_str(), name, value.data(), value.size(), 0), 0) << name;
}

Bytes attribute(const fs::path& path, const char* name) {
  Bytes value(1000);
  value.resize(std::max<ssize_t>(::getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

int mode_of(const fs::path& path) { return static_cast<int>(fs::status(path).permissions()); }

TEST(Permissions, TheAclAndAttributesAreKeptAndNoneIsInherited) {
  for (const bool atomic : {true, false}) {
    const TempDir folder;
    for (const char* name : {"with", "without"}) write_file(folder / name, "old");
    fs::permissions(folder / "without", fs::perms{0640});
    set_attribute(folder / "with", kAccessAcl, kOneReader);
    set_attribute(folder / "with", "user.run", from_hex("00ff"));
    set_attribute(folder.path(), "system.posix_acl_default", kOneReader);
    for (const char* name : {"with", "without", "new"}) save(folder / name, 1, {.atomic = atomic});

    EXPECT_EQ(attribute(folder / "with", kAccessAcl), kOneReader);
    EXPECT_EQ(attribute(folder / "with", "user.run"), from_hex("00ff"));
    EXPECT_EQ(attribute(folder / "without", kAccessAcl), Bytes());
    EXPECT_EQ(mode_of(folder / "without"), 0640);
    EXPECT_EQ(attribute(folder / "new", kAccessAcl), kOneReader);
  }
}

TEST(Permissions, WhatCannotBeKeptLetsNobodyNewIn) {
  const TempDir folder;
  const fs::path path = folder / "file";
  for (const auto& [before, after] : std::map<int, int>{{0640, 0600}, {0664, 0644}, {0604, 0600}}) {
    write_file(path, "old");
    fs::permissions(path, static_cast<fs::perms>(before));
    const Faults faults([](const Faults::Call& call) { return call.name == "fchown" ? EPERM : 0; });
    save(path, 1);
    EXPECT_EQ(mode_of(path), after);
  }
  for (const std::string_view refused : {"fchown", "fsetxattr"}) {
    set_attribute(path, kAccessAcl, kOneReader);
    const Faults faults([&](const Faults::Call& call) { return call.name == refused ? EPERM : 0; });
    save(path, 1);
    EXPECT_EQ(mode_of(path), 0600);
  }
  set_attribute(path, kAccessAcl, kOneReader);
  const Faults faults([](const Faults::Call& call) { return call.name == "getxattr" ? EACCES : 0; });
  EXPECT_FAILS(save(path, 2), Code::kIo, kAccessAcl);
  EXPECT_EQ(load(path), Value(1));
}

TEST(Permissions, AFileThatCannotBeWrittenIsNotReplaced) {
  const TempDir folder;
  fs::permissions(folder.path(), fs::perms::all);
  save(folder / "file", 1);
  fs::permissions(folder / "file", fs::perms{0444});
  EXPECT_TRUE(child_succeeds(start_child([&] {
    if (::geteuid() == 0 && !become_user(1234)) return false;
    save(folder / "other", 2);
    return std::ranges::all_of(std::array{true, false}, [&](bool atomic) {
      return static_cast<bool>(
          fails([&] { save(folder / "file", 2, {.atomic = atomic}); }, Code::kIo, {"Permission denied"}));
    });
  })));
  EXPECT_EQ(load(folder / "file"), Value(1));
}

// Like ext4, it keeps what it granted of a reservation that it refuses.
class SmallDisk final : public io::System {
 public:
  explicit SmallDisk(off_t size) : size_(size) { io::set_system(this); }
  ~SmallDisk() override { io::set_system(nullptr); }

  int fallocate(int /*fd*/, off_t offset, off_t size) override {
    taken = std::min(offset + size, size_);
    most_asked = std::max(most_asked, offset + size);
    errno = ENOSPC;
    return offset + size <= size_ ? 0 : -1;
  }
  int ftruncate(int fd, off_t size) override { return System::ftruncate(fd, taken = size); }

  off_t taken = 0;
  off_t most_asked = 0;

 private:
  off_t size_;
};

TEST(Room, AWriterReservesInProportionAndGivesBackWhatItIsRefused) {
  const TempDir folder;
  const Tensor tensor = random_tensor(DType::kU8, {8 << 20});
  for (const off_t size : {40 << 20, (8 << 20) + (200 << 10)}) {
    const SmallDisk disk(size);
    Writer writer(folder / "file.keg", {.threads = 1});
    writer.add("w", tensor);
    EXPECT_LT(disk.most_asked, 11 << 20);
    EXPECT_LT(disk.taken, size);
    writer.finish();
    EXPECT_EQ(load(folder / "file.keg")["w"].as_tensor(), tensor);
  }
}

}  // namespace
}  // namespace keg::test
