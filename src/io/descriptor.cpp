#include "io/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>

#include <csignal>

#include "core/cancel.hpp"
#include "core/text.hpp"
#include "io/system.hpp"

namespace keg::io {
namespace {

// A blocking descriptor is waited for first, since the call itself could not be cancelled.
template <class Call>
ssize_t when_ready(int fd, short event, const Call& call) {
  if (const int flags = ::fcntl(fd, F_GETFL); flags >= 0 && (flags & O_NONBLOCK) == 0)
    wait_until_ready(fd, event);
  while (true) {
    const ssize_t result = uninterrupted(call);
    if (result >= 0 || errno != EAGAIN) return result;
    wait_until_ready(fd, event);
  }
}

// Holds SIGPIPE back on this thread, and discards the one that a write raised.
class NoPipeSignal {
 public:
  NoPipeSignal() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  ~NoPipeSignal() {
    const timespec no_wait{};
    if (sigismember(&before_, SIGPIPE) == 0) sigtimedwait(&pipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  NoPipeSignal(const NoPipeSignal&) = delete;
  NoPipeSignal& operator=(const NoPipeSignal&) = delete;

 private:
  sigset_t pipe_{};
  sigset_t before_{};
};

}  // namespace

void wait_until_ready(int fd, short event) {
  pollfd wanted{fd, event, 0};
  for (int ready = 0;
       (ready = ::poll(&wanted, 1, kWaitMilliseconds)) == 0 || (ready < 0 && errno == EINTR);) {
    check_cancelled();
  }
}

std::size_t read_some(int fd, std::span<std::byte> out, std::string_view name) {
  const ssize_t got = when_ready(fd, POLLIN, [&] { return system().read(fd, out.data(), out.size()); });
  if (got < 0) fail_os(errno, name, "read");
  return got;
}

std::size_t read_at(int fd, std::uint64_t offset, std::span<std::byte> out, std::string_view name) {
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t got = uninterrupted(
        [&] { return system().pread(fd, out.data() + done, out.size() - done, offset + done); });
    if (got < 0) fail_os(errno, name, fmt::format("read at offset {}", offset + done));
    if (got == 0) break;
    done += got;
  }
  return done;
}

void write_all(int fd, std::span<const std::byte> bytes, std::string_view name) {
  const NoPipeSignal guard;
  while (!bytes.empty()) {
    const ssize_t wrote =
        when_ready(fd, POLLOUT, [&] { return system().write(fd, bytes.data(), bytes.size()); });
    if (wrote <= 0) fail_os(wrote < 0 ? errno : EIO, name, "write");
    bytes = bytes.subspan(wrote);
  }
}

}  // namespace keg::io
