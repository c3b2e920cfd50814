#include "io/socket.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <thread>

#include "core/text.hpp"
#include "io/address.hpp"

namespace keg::io {
namespace {

// Room for one descriptor.
struct alignas(cmsghdr) Control {
  char bytes[CMSG_SPACE(sizeof(int))] = {};
};

void wait_for(int fd, short event, const Deadline& deadline, std::string_view name, std::string_view action) {
  pollfd wanted{fd, event, 0};
  // Even a timeout of 0 gets what is ready.
  for (int most = 0; ::poll(&wanted, 1, most) <= 0;)
    most = static_cast<int>(deadline.check(name, action).count());
}

int option(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

// Returns the error number, or 0.
int try_connect(const Fd& fd, Address& address, const Deadline& deadline, std::string_view name) {
  while (::connect(fd.get(), address.get(), address.size) != 0) {
    if (errno == EINPROGRESS) {
      wait_for(fd.get(), POLLOUT, deadline, name, "connect");
      return option(fd.get(), SO_ERROR);
    }
    if (errno != EAGAIN || address.family() != AF_UNIX) return errno;
    // The listener's queue is full, which cannot be polled for.
    std::this_thread::sleep_for(deadline.check(name, "connect") / 10);
  }
  return 0;
}

void take_descriptors(msghdr& header, Fd& passed) {
  const cmsghdr* control = CMSG_FIRSTHDR(&header);
  if (control == nullptr || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS) return;
  for (std::size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
    passed = Fd(fd);
  }
}

}  // namespace

void turn_on(int fd, int level, int name) {
  const int on = 1;
  ::setsockopt(fd, level, name, &on, sizeof on);
}

Socket::Socket(Fd fd) : fd_(std::move(fd)) {
  Address own;
  if (option(fd_.get(), SO_TYPE) != SOCK_STREAM || option(fd_.get(), SO_ACCEPTCONN) != 0 ||
      ::getsockname(fd_.get(), own.get(), &own.size) != 0) {
    fail(Code::kInvalidArgument, "a channel needs a connected TCP or Unix stream socket");
  }
  is_local_ = own.family() == AF_UNIX;
  Address peer;
  const bool has_peer = ::getpeername(fd_.get(), peer.get(), &peer.size) == 0;
  name_ = has_peer && (!is_local_ || !peer.path().empty()) ? peer.text() : own.text();
  if (is_local_) return;
  // A message is written whole, so holding back its last segment would only add latency.
  turn_on(fd_.get(), IPPROTO_TCP, TCP_NODELAY);
  // A machine that has vanished sends no reset. Probes find that out after two minutes of silence.
  if (option(fd_.get(), SO_KEEPALIVE) != 0) return;
  turn_on(fd_.get(), SOL_SOCKET, SO_KEEPALIVE);
  for (const auto& [name, value] : {std::pair{TCP_KEEPIDLE, 60}, {TCP_KEEPINTVL, 10}, {TCP_KEEPCNT, 6}})
    ::setsockopt(fd_.get(), IPPROTO_TCP, name, &value, sizeof value);
}

Socket Socket::duplicate(int fd) {
  Fd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_os(errno, "<socket>", "duplicate its descriptor");
  return Socket(std::move(copy));
}

Socket Socket::connect(const std::string& address, const Deadline& deadline) {
  int error = 0;
  for (Address& candidate : resolve(address)) {
    Fd fd(::socket(candidate.family(), kNewSocket, 0));
    error = fd ? try_connect(fd, candidate, deadline, address) : errno;
    if (error == 0) return Socket(std::move(fd));
  }
  fail_os(error, address, "connect");
}

std::pair<Socket, Socket> Socket::pair() {
  int fds[2];
  if (::socketpair(AF_UNIX, kNewSocket, 0, fds) != 0) fail_os(errno, "<unix socket>", "create it");
  Fd first(fds[0]);
  Fd second(fds[1]);
  return {Socket(std::move(first)), Socket(std::move(second))};
}

void Socket::peer_gone() const {
  throw Error(Code::kIo,
              fmt::format("{}: cannot send: the peer died or closed the connection", printable(name_)),
              EPIPE);
}

std::optional<std::size_t> Socket::try_send(Unsent& unsent, int passed) const {
  // About as much as a socket holds, so that a call that is cut short has not listed much in vain.
  constexpr std::size_t kEnough = 4 << 20;
  auto& [buffers, skipped] = unsent;
  iovec vectors[IOV_MAX];
  msghdr header{};
  header.msg_iov = vectors;
  for (std::size_t listed = 0;
       header.msg_iovlen < std::min(buffers.size(), std::size(vectors)) && listed < kEnough;) {
    const auto bytes = buffers[header.msg_iovlen].subspan(header.msg_iovlen == 0 ? skipped : 0);
    vectors[header.msg_iovlen++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    listed += bytes.size();
  }
  Control control;
  if (passed >= 0) {
    header.msg_control = control.bytes;
    header.msg_controllen = sizeof control.bytes;
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof passed);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &passed, sizeof passed);
  }
  const ssize_t wrote = uninterrupted([&] { return ::sendmsg(fd(), &header, MSG_DONTWAIT | MSG_NOSIGNAL); });
  if (wrote < 0) {
    if (errno == ECONNRESET) std::atomic_ref<bool>{was_reset_}.store(true);
    if (errno == EPIPE || errno == ECONNRESET) peer_gone();
    if (errno != EAGAIN) fail_os(errno, name_, "send");
    return {};
  }
  for (skipped += wrote; !buffers.empty() && skipped >= buffers[0].size(); buffers = buffers.subspan(1)) {
    skipped -= buffers[0].size();
  }
  return wrote;
}

void Socket::send(std::span<const std::span<const std::byte>> buffers, const Deadline& deadline,
                  std::uint64_t& sent, int passed) const {
  for (Unsent unsent{buffers}; !unsent.buffers.empty();) {
    if (const std::optional<std::size_t> wrote = try_send(unsent, passed)) {
      passed = -1;
      sent += *wrote;
      if (!unsent.buffers.empty()) deadline.check_cancelled();
    } else {
      wait_to_send(deadline);
    }
  }
}

std::optional<std::size_t> Socket::take(std::span<std::byte> out, int flags, Fd* passed) const {
  iovec vector{out.data(), out.size()};
  Control control;
  msghdr header{};
  header.msg_iov = &vector;
  header.msg_iovlen = 1;
  if (passed != nullptr && is_local_) {
    header.msg_control = control.bytes;
    header.msg_controllen = sizeof control.bytes;
    flags |= MSG_CMSG_CLOEXEC;
  }
  const ssize_t got = uninterrupted([&] { return ::recvmsg(fd(), &header, flags | MSG_DONTWAIT); });
  if (got >= 0) {
    if (header.msg_control != nullptr) take_descriptors(header, *passed);
    return got;
  }
  if (errno == ECONNRESET) {
    std::atomic_ref<bool>{was_reset_}.store(true);
    return 0;
  }
  if (errno != EAGAIN) fail_os(errno, name_, "receive");
  return {};
}

std::optional<std::size_t> Socket::try_receive(std::span<std::byte> out, Fd* passed) const {
  return take(out, 0, passed);
}

std::size_t Socket::receive(std::span<std::byte> out, const Deadline& deadline, Fd* passed) const {
  std::optional<std::size_t> got;
  while (!(got = try_receive(out, passed))) wait_to_receive(deadline);
  return *got;
}

void Socket::wait_to_send(const Deadline& deadline) const {
  wait_for(fd(), POLLOUT, deadline, name_, "send");
}

void Socket::wait_to_receive(const Deadline& deadline) const {
  wait_for(fd(), POLLIN, deadline, name_, "receive");
}

bool Socket::wait(const Deadline& deadline) const {
  std::byte first;
  std::optional<std::size_t> got;
  while (!(got = take({&first, 1}, MSG_PEEK, nullptr))) wait_to_receive(deadline);
  if (*got == 0) expect_clean_end();
  return *got != 0;
}

void Socket::expect_clean_end() const {
  if (std::atomic_ref(was_reset_)) fail_os(ECONNRESET, name_, "receive", ". Messages may have been lost");
}

void Socket::expect_peer() const {
  pollfd state{fd(), 0, 0};
  if (::poll(&state, 1, 0) > 0) peer_gone();
}

void Socket::shutdown() const { ::shutdown(fd(), SHUT_RDWR); }

}  // namespace keg::io
