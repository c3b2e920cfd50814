#include "io/peer.hpp"
#include "support/children.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/channel.hpp"

namespace keg::test {
namespace {

using namespace std::chrono_literals;

// Whether the listener answers a client. Only root can be another user, so for others it is their own.
bool serves_another_user(const std::string& address, bool any_user) {
  Listener listener(address, {.timeout = 60s, .any_user = any_user});
  if (address.starts_with("unix:"))
    std::filesystem::permissions(address.substr(5), std::filesystem::perms::all);
  std::pair<Channel, Channel> news = Channel::pair({.timeout = 60s});
  const pid_t child = start_child([&] {
    if (::geteuid() == 0 && !become_user(1234)) return false;
    Channel client = Channel::connect(listener.address(), {.timeout = 60s});
    client.send("other");
    news.second.send("connected");
    try {
      return client.receive() == Value("answer");
    } catch (const Error& error) {
      return error.os_error() == ECONNRESET;
    }
  });
  EXPECT_EQ(news.first.receive(), Value("connected"));
  Channel own = Channel::connect(listener.address());
  own.send("own");
  Channel first = listener.accept();
  const bool served = first.receive() == Value("other");
  first.send("answer");
  EXPECT_TRUE(child_succeeds(child));
  return served;
}

TEST(Listener, ServesOnlyItsOwnUserUnlessToldOtherwise) {
  const TempDir folder;
  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  for (const std::string& address : {std::string(":0"), "unix:" + (folder / "socket").string()}) {
    EXPECT_EQ(serves_another_user(address, false), ::geteuid() != 0) << address;
    EXPECT_TRUE(serves_another_user(address, true)) << address;
  }
}

TEST(Listener, RefusesATcpPeerThatNoLongerHasAnOwner) {
  Listener listener(":0", {.timeout = 60s});
  Channel::connect(listener.address()).send("closed");
  Channel open = Channel::connect(listener.address());
  open.send("open");
  EXPECT_EQ(listener.accept().receive(), Value("open"));
}

TEST(Listener, KnowsLoopback) {
  for (const char* address : {":1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_TRUE(io::is_loopback(io::resolve(address)[0])) << address;
  }
  for (const char* address : {"0.0.0.0:1", "[::]:1"})
    EXPECT_FALSE(io::is_loopback(io::resolve(address)[0])) << address;
}

}  // namespace
}  // namespace keg::test
