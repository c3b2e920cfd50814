#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "io/deadline.hpp"
#include "io/system.hpp"

// Stream sockets. channel.hpp gives the form of an address.
namespace keg::io {

inline constexpr int kNewSocket = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

/// Sets a socket option that nothing depends on.
void turn_on(int fd, int level, int name);

/// What is left of some buffers.
struct Unsent {
  std::span<const std::span<const std::byte>> buffers;
  std::size_t skipped = 0;  ///< Of the first.
};

/// A connected socket. Its calls neither need nor change O_NONBLOCK, and raise no SIGPIPE.
class Socket {
 public:
  /// Throws kInvalidArgument for any other descriptor.
  explicit Socket(Fd fd);
  static Socket duplicate(int fd);
  static Socket connect(const std::string& address, const Deadline& deadline);
  static std::pair<Socket, Socket> pair();

  /// The peer's address, for messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] bool is_local() const { return is_local_; }

  /// Adds to `sent` as it goes. The descriptor `passed`, unless it is negative, goes with the first byte.
  void send(std::span<const std::span<const std::byte>> buffers, const Deadline& deadline,
            std::uint64_t& sent, int passed = -1) const;
  /// Returns 0 if the peer is gone. A descriptor that comes with the bytes is put in `passed`, or closed.
  std::size_t receive(std::span<std::byte> out, const Deadline& deadline, Fd* passed = nullptr) const;

  /// One system call for each of those, which never waits. They return nothing if it would have had to.
  std::optional<std::size_t> try_send(Unsent& unsent, int passed = -1) const;
  std::optional<std::size_t> try_receive(std::span<std::byte> out, Fd* passed = nullptr) const;
  /// Waits until that call would return something, or throw.
  void wait_to_send(const Deadline& deadline) const;
  void wait_to_receive(const Deadline& deadline) const;

  /// Returns whether a byte has come, and false if the peer has closed its end.
  [[nodiscard]] bool wait(const Deadline& deadline) const;
  /// For when the peer is gone: throws if the connection was reset, which drops what was on its way.
  void expect_clean_end() const;
  /// Throws what `send` would if the peer has closed its end.
  void expect_peer() const;
  void shutdown() const;

 private:
  std::optional<std::size_t> take(std::span<std::byte> out, int flags, Fd* passed) const;
  [[noreturn]] void peer_gone() const;

  Fd fd_;
  std::string name_;
  bool is_local_ = false;
  mutable bool was_reset_ = false;  // the system says so only once
};

}  // namespace keg::io
