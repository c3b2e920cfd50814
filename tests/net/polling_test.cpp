#include <poll.h>

#include "net/channels.hpp"

namespace keg {
namespace {

using namespace test;

// One thread drives both ends.
Value pump(Channel& sender, Channel& receiver, const ReceiveOptions& options = {}) {
  while (true) {
    const bool has_gone = sender.flush();
    if (std::optional<Value> found = receiver.try_receive(options)) return std::move(*found);
    pollfd ends[] = {{receiver.descriptor().fd, POLLIN, 0},
                     {has_gone ? -1 : sender.descriptor().fd, POLLOUT, 0}};
    if (::poll(ends, 2, 120'000) <= 0) throw std::runtime_error("poll reports nothing to do");
  }
}

TEST_P(EachChannel, OneThreadCanPostAndReceiveMoreThanTheSocketHolds) {
  EXPECT_FALSE(receiver->try_receive());
  const List trees{large_state(3'000'000), nullptr, small_state(), large_state()};
  for (const Value& tree : trees) sender->post(Message(tree));
  sender->post(Message(trees[3], {.compression = Compression::kAuto}));
  EXPECT_FALSE(sender->flush());
  for (const Value& tree : trees) EXPECT_EQ(pump(*sender, *receiver), tree);
  const Value last = pump(*sender, *receiver);
  EXPECT_EQ(last, trees[3]);
  EXPECT_TRUE(last["w"].as_tensor().is_tied_to(last["w2"].as_tensor()));
  EXPECT_TRUE(sender->flush());
  EXPECT_FALSE(receiver->try_receive());
  sender.reset();
  EXPECT_FALSE(receiver->wait());
  EXPECT_EQ(os_error_of([&] { static_cast<void>(receiver->try_receive()); }), EPIPE);
}

TEST_P(EachChannel, ASendWaitsBehindWhatWasPosted) {
  const Value first = large_state(3'000'000);
  sender->post(Message(first));
  auto sending = meanwhile([&] { sender->send(large_state()); });
  EXPECT_EQ(receiver->receive(), first);
  std::optional<Value> second;
  while (receiver->wait() && !(second = receiver->try_receive())) std::this_thread::yield();
  EXPECT_EQ(second, large_state());
  sending.get();
}

TEST_P(EachChannel, PostingToAPeerThatIsGoneIsAnError) {
  receiver.reset();
  const auto keep_posting = [&] {
    for (sender->post(Message(large_state(3'000'000))); !sender->flush();) std::this_thread::yield();
  };
  EXPECT_EQ(os_error_of(keep_posting), EPIPE);
}

TEST(Polling, ResumesAtEveryByteByEitherCallAndTakesNothingOfTheNext) {
  const Bytes bytes = joined(Message(small_state()));
  auto [sender, receiver] = Channel::pair(kPatient);
  for (std::size_t at = 1; at < bytes.size(); ++at) {
    SCOPED_TRACE(at);
    write_raw(sender, std::span(bytes).first(at));
    EXPECT_FALSE(receiver.try_receive());
    EXPECT_FALSE(receiver.try_receive());
    EXPECT_TRUE(receiver.wait());
    EXPECT_FAILS(receiver.receive_frame(), Code::kInvalidArgument, "part of a message");
    write_raw(sender, std::span(bytes).subspan(at));
    sender.send(at);
    EXPECT_EQ(at % 2 == 0 ? receiver.receive() : receiver.try_receive(), small_state());
    pollfd next{receiver.descriptor().fd, POLLIN, 0};
    EXPECT_EQ(::poll(&next, 1, 0), 1);
    EXPECT_EQ(receiver.try_receive(), Value(at));
  }
}

TEST(Polling, AStalledClientHoldsUpNobody) {
  Listener listener(":0", kPatient);
  EXPECT_FALSE(listener.try_accept());
  const auto join = [&] {
    Channel client = Channel::connect(listener.address(), kPatient);
    pollfd waiting{listener.descriptor().fd, POLLIN, 0};
    EXPECT_EQ(::poll(&waiting, 1, 120'000), 1);
    return std::pair(std::move(client), listener.try_accept().value());
  };
  auto [stalled, to_stalled] = join();
  auto [healthy, to_healthy] = join();

  const Bytes bytes = joined(Message(small_state()));
  write_raw(stalled, std::span(bytes).first(100));
  to_stalled.post(Message(large_state(5'000'000)));
  ASSERT_TRUE(to_stalled.wait());
  for (int i = 0; i < 3; ++i) {
    EXPECT_FALSE(to_stalled.try_receive());
    EXPECT_FALSE(to_stalled.flush());
    healthy.send(i);
    EXPECT_EQ(pump(healthy, to_healthy), Value(i));
  }
  write_raw(stalled, std::span(bytes).subspan(100));
  EXPECT_EQ(pump(stalled, to_stalled), small_state());
  listener.close();
  EXPECT_FAILS(listener.try_accept(), Code::kInvalidArgument, "closed");
}

TEST(Polling, AReceiveThatTimesOutKeepsWhatWasGathered) {
  auto [sender, receiver] = Channel::pair({.timeout = std::chrono::milliseconds(0)});
  const Bytes bytes = joined(Message(small_state()));
  write_raw(sender, std::span(bytes).first(70));
  EXPECT_FALSE(receiver.try_receive());
  write_raw(sender, std::span(bytes).subspan(70, 10));
  EXPECT_EQ(os_error_of([&receiver = receiver] { static_cast<void>(receiver.receive()); }), ETIMEDOUT);
  write_raw(sender, std::span(bytes).subspan(80));
  EXPECT_EQ(receiver.try_receive(), small_state());
}

TEST(Polling, ARefusedOrDamagedMessageChangesNothingAndTheNextArrives) {
  auto ends = Channel::pair(kPatient);
  const Value state = large_state();
  const Value mine = large_state(700'001, 2);
  const Message message(state);
  ends.first.post(message);
  EXPECT_FAILS(pump(ends.first, ends.second, {.like = small_state()}), Code::kMismatch, "\"w\"");

  const Value changing = large_state();
  const Message stale(changing);
  changing["v"].as_tensor().data()[200'000] ^= std::byte{1};
  ends.first.post(stale);
  EXPECT_FAILS(pump(ends.first, ends.second, {.into = mine}), Code::kCorrupt, "\"v\"", "crc32c");
  EXPECT_EQ(mine, large_state(700'001, 2));

  ends.first.post(message);
  EXPECT_EQ(pump(ends.first, ends.second, {.into = mine})["w"].as_tensor().data(),
            mine["w"].as_tensor().data());
  EXPECT_EQ(mine, state);
}

TEST(Polling, ReportsAPeerThatStopsOrSendsNoMessage) {
  const Bytes bytes = joined(Message(small_state()));
  const struct {
    Bytes bytes;
    std::uint64_t max_bytes;
    Code code;
    const char* words;
  } cases[] = {
      {{bytes.begin(), bytes.begin() + 10}, bytes.size(), Code::kTruncated, "after 10 of its"},
      {{bytes.begin(), bytes.end() - 1}, bytes.size(), Code::kTruncated, "mid-message"},
      {bytes, bytes.size() - 1, Code::kLimit, "max_bytes"},
      {Bytes(64, std::byte{'G'}), bytes.size(), Code::kUnknownFormat, "It starts \"GGG"},
      {from_hex("894b454753484d0a" + std::string(112, '0')), bytes.size(), Code::kCorrupt, "notice"}};
  for (const auto& c : cases) {
    auto ends = Channel::pair(kPatient);
    write_raw(ends.first, c.bytes);
    ends.first.shutdown();
    EXPECT_FAILS(ends.second.try_receive({.max_bytes = c.max_bytes}), c.code, c.words);
    EXPECT_FAILS(ends.second.try_receive(), Code::kIo, "earlier call");
  }
}

TEST(Polling, DoesNotWaitForAnotherThreadsTurn) {
  auto ends = Channel::pair(kPatient);
  ends.first.send(1);
  ends.first.send(2);
  const auto meddle = [&](const Value&, const Value&) {
    EXPECT_FALSE(meanwhile([&] { return ends.second.try_receive(); }).get());
    return Value();
  };
  EXPECT_EQ(ends.second.receive({.on_header = meddle}), Value(1));
  EXPECT_EQ(ends.second.try_receive(), Value(2));
}

}  // namespace
}  // namespace keg
