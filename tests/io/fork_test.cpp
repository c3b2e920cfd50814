#include "io/fork.hpp"

#include <fstream>
#include <future>
#include <mutex>
#include <thread>

#include "core/once.hpp"
#include "engine/derived.hpp"
#include "io/reader.hpp"
#include "io/shared_memory.hpp"
#include "support/children.hpp"
#include "support/values.hpp"

namespace keg::test {
namespace {

void fork_while_making() {
  const auto get = [](const std::function<int()>& make) { return once([&] { return make(); }); };
  EXPECT_THROW(get([]() -> int { throw std::runtime_error("the first try"); }), std::runtime_error);
  std::promise<void> inside;
  std::promise<void> forked;
  std::future<int> maker = std::async(std::launch::async, get, [&] {
    inside.set_value();
    forked.get_future().wait();
    return 1;
  });
  inside.get_future().wait();
  EXPECT_TRUE(child_succeeds(start_child([&] { return get([] { return 2; }) == 2; })));
  std::future<int> waiter = std::async(std::launch::async, get, [] { return 3; });
  forked.set_value();
  EXPECT_EQ(maker.get(), 1);
  EXPECT_EQ(waiter.get(), 1);
}

TEST(Fork, AChildMakesAgainWhatAThreadOfItsParentWasMaking) {
  // In a process of its own, since each makes the object only once.
  EXPECT_TRUE(child_succeeds(start_child([] { return fork_while_making(), !HasFailure(); })));
}

TEST(Fork, AMutexLetsOneThreadIn) {
  io::Mutex mutex;
  int count = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 20'000; ++i) {
          const std::lock_guard lock(mutex);
          ++count;
        }
      });
    }
  }
  EXPECT_EQ(count, 80'000);
  const std::lock_guard lock(mutex);
  EXPECT_FALSE(mutex.was_abandoned());
  EXPECT_FALSE(std::async([&] { return mutex.try_lock_for(std::chrono::milliseconds(1)); }).get());
}

TEST(Fork, AChildTakesOverOnlyAMutexThatWasHeld) {
  io::Mutex held;
  io::Mutex free;
  const io::Birthplace birthplace;
  std::async([&] { held.lock(); }).get();
  EXPECT_TRUE(child_succeeds(start_child([&] {
    const std::lock_guard first(held);
    const std::lock_guard second(free);
    return held.was_abandoned() && !held.was_abandoned() && !free.was_abandoned() && !birthplace.is_here() &&
           io::Birthplace().is_here();
  })));
  EXPECT_TRUE(birthplace.is_here());
}

TEST(Fork, AChildReadsWhatAThreadWasMaking) {
  const io::Birthplace parent;
  std::promise<void> entered;
  std::promise<void> forked;
  const auto make = [&](std::uint64_t, std::span<std::byte> out, bool) {
    if (parent.is_here()) {
      entered.set_value();
      forked.get_future().wait();
    }
    std::ranges::fill(out, std::byte{7});
  };
  const io::ReaderPtr reader = engine::derived_blob({{}, make, true}, "w", 10, "made")->reader;
  const Bytes expected(3, std::byte{7});
  auto reading = std::async([&] { return reader->read(0, 3); });
  entered.get_future().wait();
  EXPECT_TRUE(child_succeeds(start_child([&] { return reader->read(2, 3) == expected; })));
  forked.set_value();
  EXPECT_EQ(reading.get(), expected);
}

TEST(Fork, SharedMemoryLeavesNoMappingBehind) {
  {
    io::Fd fd;
    const io::SharedMemory senders(1 << 20, fd, "test");
    const io::SharedMemory unforked(fd, "test");
    const io::Held held(std::make_shared<io::SharedMemory>(fd, "test"));
    EXPECT_TRUE(child_succeeds(start_child([] { return true; })));
  }
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    EXPECT_EQ(line.find("memfd:tensorkeg"), std::string::npos);
}

TEST(Fork, HeldSharedMemoryBecomesPrivateToEach) {
  io::Fd fd;
  const io::SharedMemory senders(1 << 20, fd, "test");
  const auto receivers = std::make_shared<io::SharedMemory>(fd, "test");
  const std::span<std::byte> bytes = receivers->bytes();
  EXPECT_TRUE(io::Held(receivers).release());
  EXPECT_TRUE(child_succeeds(start_child([] { return true; })));
  bytes[0] = std::byte{1};
  EXPECT_EQ(senders.bytes()[0], std::byte{1}) << "it was not held at that fork";

  io::Held held(receivers);
  EXPECT_TRUE(
      child_succeeds(start_child([&] { return std::exchange(bytes[0], std::byte{2}) == std::byte{1}; })));
  EXPECT_EQ(bytes[0], std::byte{1});
  bytes[0] = std::byte{3};
  EXPECT_EQ(senders.bytes()[0], std::byte{1});
  EXPECT_FALSE(held.release());
}

}  // namespace
}  // namespace keg::test
