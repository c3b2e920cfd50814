#pragma once

#include <future>

#include "io/descriptor.hpp"
#include "net/samples.hpp"
#include "support/files.hpp"
#include "tensorkeg/channel.hpp"

namespace keg::test {

inline const ChannelOptions kPatient{.timeout = std::chrono::seconds(120)};
inline const ChannelOptions kShared{.timeout = std::chrono::seconds(120), .shared_memory = true};

template <class Work>
auto meanwhile(Work work) {
  return std::async(std::launch::async, std::move(work));
}

inline void write_raw(const Channel& channel, std::span<const std::byte> bytes) {
  io::write_all(channel.descriptor().fd, bytes, "test");
}

inline int os_error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.os_error();
  }
  return 0;
}

enum class Kind { kTcp, kUnix, kSharedMemory };

class EachChannel : public testing::TestWithParam<Kind> {
 protected:
  TempDir folder;
  ChannelOptions options = GetParam() == Kind::kSharedMemory ? kShared : kPatient;
  Listener listener{GetParam() == Kind::kTcp ? ":0" : "unix:" + (folder / "socket").string(), options};
  std::optional<Channel> sender = Channel::connect(listener.address(), options);
  std::optional<Channel> receiver = listener.accept();
};

}  // namespace keg::test
