#include "tensorkeg/channel.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "io/socket.hpp"
#include "net/channels.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace {

using namespace test;
using namespace std::chrono_literals;
using Span = std::span<const std::byte>;

// Those that are shared: a receiver also has a private one of each segment.
std::size_t shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:tensorkeg") != std::string::npos && line.find(" rw-s ") != std::string::npos;
  return count;
}

INSTANTIATE_TEST_SUITE_P(, EachChannel, testing::Values(Kind::kTcp, Kind::kUnix, Kind::kSharedMemory));

TEST_P(EachChannel, CarriesMessagesInStepUntilThePeerCloses) {
  List many;
  for (int i = 0; i < 5000; ++i) many.emplace_back(random_tensor(DType::kU8, {i % 70}, i));
  const List trees{
      Tensor::empty(DType::kF32, {2, 0, 3}), large_state(),          nullptr, many, small_state(),
      Tensor::empty(DType::kF32, {0}),       tensor_of<int>({5}, {})};
  auto sending = meanwhile([&] {
    for (const Value& tree : trees) sender->send(tree);
    sender->send(large_state(), {.compression = Compression::kAuto});
    sender.reset();
  });
  List found;
  while (receiver->wait()) found.push_back(receiver->receive());
  sending.get();
  EXPECT_EQ(os_error_of([&] { static_cast<void>(receiver->receive()); }), EPIPE);
  receiver.reset();

  ASSERT_EQ(found.size(), trees.size() + 1);
  for (std::size_t i = 0; i < trees.size(); ++i) EXPECT_EQ(found[i], trees[i]) << i;
  EXPECT_EQ(found.back(), large_state());
  const Tensor& w = found[1].at("w").as_tensor();
  EXPECT_TRUE(w.is_writable() && w.is_tied_to(found[1].at("w2").as_tensor()));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(w.data()) % 64, 0U);
}

TEST_P(EachChannel, ASlowReaderGetsWhatWasSentAndWhatItHoldsStays) {
  constexpr int kMessages = 12;
  const Tensor buffer = Tensor::empty(DType::kI32, {1 << 20});
  auto sending = meanwhile([&] {
    for (int i = 0; i < kMessages; ++i) {
      std::ranges::fill(buffer.values<int>(), i);
      sender->send(buffer);
      std::ranges::fill(buffer.values<int>(), -1);
    }
  });
  std::this_thread::sleep_for(50ms);
  const Tensor first = receiver->receive().as_tensor();
  for (int i = 1; i < kMessages; ++i) {
    EXPECT_EQ(std::ranges::count(receiver->receive({.max_bytes = 5 << 20}).as_tensor().values<int>(), i),
              1 << 20);
  }
  sending.get();
  receiver.reset();
  sender.reset();
  EXPECT_EQ(std::ranges::count(first.values<int>(), 0), 1 << 20);
}

TEST_P(EachChannel, SkipsARefusedMessageAndFillsTheCallersMemory) {
  const Value state = large_state();
  auto sending = meanwhile([&] {
    for (int i = 0; i < 3; ++i) sender->send(state);
  });
  EXPECT_FAILS(receiver->receive({.like = small_state()}), Code::kMismatch, "\"w\"");
  const auto refuse = [](const Value&, const Value&) -> Value { throw std::range_error("no"); };
  EXPECT_THROW(static_cast<void>(receiver->receive({.on_header = refuse})), std::range_error);
  const Value mine = large_state(700'001, 2);
  EXPECT_EQ(receiver->receive({.into = mine})["w"].as_tensor().data(), mine["w"].as_tensor().data());
  EXPECT_EQ(mine, state);
  sending.get();
}

TEST_P(EachChannel, SendingToAPeerThatIsGoneIsAnError) {
  receiver.reset();
  const auto keep_sending = [&] {
    for (int i = 0; i < 100; ++i) sender->send(large_state());
  };
  EXPECT_EQ(os_error_of(keep_sending), EPIPE);
}

TEST_P(EachChannel, ShutdownWakesAThreadThatWaits) {
  auto waiting = meanwhile([&] { return receiver->wait(); });
  std::this_thread::sleep_for(10ms);
  receiver->shutdown();
  EXPECT_FALSE(waiting.get());
}

TEST(Channel, AMessageMayArriveAByteAtATime) {
  auto [sender, receiver] = Channel::pair(kPatient);
  Value state = small_state();
  state["w"] = random_tensor(DType::kU8, {66'000});
  for (const Value& tree : {small_state(), state}) {
    const Bytes bytes = joined(Message(tree));
    auto receiving = meanwhile([&receiver = receiver] { return receiver.receive(); });
    // Inside the large tensor, one place is as good as the next.
    for (std::size_t at = 0, step = 1; at < bytes.size(); at += step) {
      step = at > 600 && at + 1500 < bytes.size() ? 997 : 1;
      write_raw(sender, Span(bytes).subspan(at, step));
      for (int unread = 1; unread != 0; std::this_thread::yield()) {
        ::ioctl(receiver.descriptor().fd, FIONREAD, &unread);
      }
    }
    EXPECT_EQ(receiving.get(), tree);
  }
}

TEST(Channel, APeerThatStopsAtAnyByteIsReported) {
  const Bytes bytes = joined(Message(small_state()));
  for (std::size_t at = 1; at < bytes.size(); ++at) {
    auto ends = Channel::pair(kPatient);
    write_raw(ends.first, Span(bytes).first(at));
    ends.first.shutdown();
    EXPECT_FAILS(ends.second.receive(), Code::kTruncated, "mid-message",
                 "after " + std::to_string(at) + " of");
    EXPECT_FAILS(ends.second.receive(), Code::kIo, "earlier call");
  }
}

TEST(Channel, APeerThatIsKilledInMidMessageIsReported) {
  Listener listener(":0", kPatient);
  const Message message(Tensor::empty(DType::kU8, {128 << 20}));
  const pid_t child = ::fork();
  if (child == 0) {
    Channel::connect(listener.address()).send(message);
    ::_exit(0);
  }
  const auto kill_peer = [&](const Value&, const Value&) {
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    return Value();
  };
  EXPECT_FAILS(listener.accept().receive({.on_header = kill_peer}), Code::kTruncated,
               "127.0.0.1:", "peer died", std::to_string(message.size()));
}

TEST(Channel, ADamagedMessageNamesItsTensorAndTheNextArrives) {
  auto ends = Channel::pair(kPatient);
  const Value state = large_state();
  Bytes bytes = joined(Message(state));
  damage(bytes, state["w"]);
  auto sending = meanwhile([&] {
    write_raw(ends.first, bytes);
    ends.first.send(state);
  });
  EXPECT_FAILS(ends.second.receive(), Code::kCorrupt, "\"w\"", "crc32c");
  EXPECT_EQ(ends.second.receive(), state);
  sending.get();
}

TEST(Channel, RefusesWhatIsTooLargeOrNoMessage) {
  Bytes file;
  save(file, small_state());
  Bytes damaged = joined(Message(small_state()));
  damaged[20] ^= std::byte{1};
  const struct {
    Bytes bytes;
    Code code;
    const char* words;
  } cases[] = {{joined(Message(small_state())), Code::kLimit, "max_bytes"},
               {file, Code::kUnsupported, "not a message"},
               {damaged, Code::kCorrupt, "link"},
               {Bytes(100, std::byte{'G'}), Code::kUnknownFormat, "It starts \"GGG"},
               {from_hex("894b454753484d0a" + std::string(112, '0')), Code::kCorrupt, "notice"}};
  for (const auto& c : cases) {
    auto ends = Channel::pair(kPatient);
    write_raw(ends.first, c.bytes);
    EXPECT_FAILS(ends.second.receive({.max_bytes = 100}), c.code, c.words);
    EXPECT_FAILS(ends.second.receive(), Code::kIo, "earlier call");
    ends.second.send("it can still answer");
    EXPECT_EQ(ends.first.receive(), Value("it can still answer"));
  }
}

TEST(Channel, TimesOutAndCanBeCancelled) {
  auto ends = Channel::pair({.timeout = 20ms});
  EXPECT_FAILS(ends.second.receive(), Code::kIo, "timed out after 0.02 s", "receive");
  ends.first.send(1);
  EXPECT_EQ(ends.second.receive(), Value(1));
  EXPECT_EQ(os_error_of([&] { ends.first.send(large_state()); }), ETIMEDOUT);
  EXPECT_FAILS(ends.first.send(1), Code::kIo, "earlier call");
  EXPECT_EQ(os_error_of([&] { static_cast<void>(ends.second.receive()); }), ETIMEDOUT);
  EXPECT_FAILS(Listener(":0", {.timeout = 1ms}).accept(), Code::kIo, "timed out", "accept");

  int asked = 0;
  EXPECT_FAILS(Channel::pair({.cancelled = [&] { return ++asked == 2; }}).first.wait(), Code::kCancelled);
}

TEST(Channel, ThreadsTakeTurns) {
  auto ends = Channel::pair(kPatient);
  const Value state = large_state();
  const auto send = [&] {
    for (int i = 0; i < 4; ++i) ends.first.send(state);
  };
  const auto receive = [&] {
    for (int i = 0; i < 4; ++i) EXPECT_EQ(ends.second.receive(), state);
  };
  std::future<void> threads[] = {meanwhile(send), meanwhile(send), meanwhile(receive), meanwhile(receive)};
  for (auto& thread : threads) thread.get();
}

TEST(Channel, SpeaksTorshsFraming) {
  auto ends = Channel::pair(kPatient);
  const Bytes frame = read_file(golden("torsh/frame_store_set.bin"));
  const Bytes message(frame.begin() + 4, frame.end());
  write_raw(ends.first, frame);
  EXPECT_TRUE(ends.second.receive_frame() == message);

  ends.second.send_frame(message);
  Bytes found(frame.size() + 1);
  found.resize(io::read_some(ends.first.descriptor().fd, found, "test"));
  EXPECT_TRUE(found == frame);

  const Bytes large = joined(Message(large_state()));
  auto sending = meanwhile([&] {
    ends.first.send_frame({});
    ends.first.send_frame(large);
    write_raw(ends.first, from_hex("06400001"));
  });
  EXPECT_TRUE(ends.second.receive_frame().empty());
  EXPECT_TRUE(ends.second.receive_frame() == large);
  EXPECT_FAILS(ends.second.receive_frame(), Code::kLimit, "104857601");
  EXPECT_FAILS(ends.second.send_frame(large, 10), Code::kLimit);
  sending.get();
}

TEST(Listener, BindsToLoopbackAndSaysWhatIsWrongWithAnAddress) {
  const Listener tcp;
  EXPECT_TRUE(tcp.address().starts_with("127.0.0.1:"));
  EXPECT_FAILS(Listener(tcp.address()), Code::kIo, "cannot listen", "in use");
  EXPECT_FAILS(Listener(":0", kShared), Code::kInvalidArgument, "Unix socket");
  for (const char* address : {"", "5000", ":", ":65536", ":-1", ":http"}) {
    EXPECT_FAILS(Listener(address), Code::kInvalidArgument, "not an address");
  }
  EXPECT_FAILS(Listener("unix:" + std::string(108, 'x')), Code::kInvalidArgument, "107");

  const TempDir folder;
  const std::string address = "unix:" + (folder / "socket").string();
  {
    const Listener local(address);
    EXPECT_EQ(local.address(), address);
    EXPECT_FAILS(Listener(address), Code::kIo, "remove the file");
  }
  EXPECT_TRUE(folder.names().empty());
  EXPECT_FAILS(Channel::connect(address), Code::kNotFound, address, "cannot connect");

  int fds[2];
  ASSERT_EQ(::pipe(fds), 0);
  const io::Fd ends[] = {io::Fd(fds[0]), io::Fd(fds[1])};
  EXPECT_FAILS(Channel(Descriptor{fds[0]}), Code::kInvalidArgument, "stream socket");
}

TEST(SharedMemory, IsReusedInSteadyStateAndFreedAfterwards) {
  {
    auto ends = Channel::pair(kShared);
    int made = 0;
    const Faults faults([&](const Faults::Call& call) { return made += call.name == "fallocate", 0; });
    Value held;
    for (int i = 0; i < 30; ++i) {
      const Value state = large_state(100'000 - i, i);
      ends.first.send(state);
      held = ends.second.receive();
      EXPECT_EQ(held, state);
    }
    EXPECT_EQ(made, 2);
    EXPECT_EQ(shared_mappings(), 4U);
  }
  EXPECT_EQ(shared_mappings(), 0U);
}

TEST(SharedMemory, ASenderDoesNotRunFarAhead) {
  auto ends = Channel::pair({.timeout = 20ms, .shared_memory = true});
  ends.first.send(large_state());
  ends.first.send(large_state());
  EXPECT_EQ(os_error_of([&] { ends.first.send(large_state()); }), ETIMEDOUT);
  EXPECT_EQ(ends.second.receive(), large_state());
  ends.first.send(large_state());
}

TEST(SharedMemory, TenThousandAreHeldUnderALimitOf64Descriptors) {
  rlimit old{};
  ::getrlimit(RLIMIT_NOFILE, &old);
  const rlimit low{64, old.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &low), 0);
  auto ends = Channel::pair(kShared);
  const Tensor sent = random_tensor(DType::kI32, {8192});
  std::vector<Tensor> held;
  for (int i = 0; i < 10'000; ++i) {
    sent.values<int>()[8191] = i;
    ends.first.send(sent);
    held.push_back(ends.second.receive().as_tensor());
  }
  EXPECT_GE(shared_mappings(), held.size());
  ::setrlimit(RLIMIT_NOFILE, &old);
  for (int i = 0; i < 10'000; ++i) ASSERT_EQ(held[i].values<int>()[8191], i);
}

TEST(SharedMemory, BeingFullIsAnOrdinaryError) {
  auto ends = Channel::pair(kShared);
  {
    const Faults full([](const Faults::Call& call) { return call.name == "fallocate" ? ENOSPC : 0; });
    EXPECT_FAILS(ends.first.send(large_state()), Code::kIo, "shared memory", "No space left");
  }
  ends.first.send(large_state());
  EXPECT_EQ(ends.second.receive(), large_state());
}

TEST(SharedMemory, OutlivesASenderThatIsKilled) {
  auto ends = std::optional(Channel::pair(kShared));
  const pid_t child = ::fork();
  if (child == 0) {
    ends->first.send(large_state());
    ::raise(SIGKILL);
  }
  ::waitpid(child, nullptr, 0);
  Value found = ends->second.receive();
  ends.reset();
  EXPECT_EQ(found, large_state());
  EXPECT_EQ(shared_mappings(), 1U);
  found = nullptr;
  EXPECT_EQ(shared_mappings(), 0U);
}

TEST(SharedMemory, MemoryThatCouldShrinkIsRefused) {
  auto honest = Channel::pair(kShared);
  honest.first.send(large_state());
  Bytes notice(64);
  ASSERT_EQ(io::read_some(honest.second.descriptor().fd, notice, "test"), notice.size());

  const io::Fd unsealed(::memfd_create("test", 0));
  ASSERT_EQ(::ftruncate(unsealed.get(), 64 << 20), 0);
  for (const int passed : {unsealed.get(), -1}) {
    auto ends = Channel::pair(kPatient);
    const Span bytes = notice;
    const CancelCallback never;
    std::uint64_t sent = 0;
    io::Socket::duplicate(ends.first.descriptor().fd).send({&bytes, 1}, {{}, never}, sent, passed);
    EXPECT_FAILS(ends.second.receive(), passed < 0 ? Code::kIo : Code::kCorrupt,
                 passed < 0 ? "did not arrive" : "not sealed");
  }
}

}  // namespace
}  // namespace keg
