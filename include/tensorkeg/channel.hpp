#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "tensorkeg/io.hpp"
#include "tensorkeg/message.hpp"
#include "tensorkeg/typed_message.hpp"

#pragma GCC visibility push(default)
// Messages over TCP and Unix sockets. Nothing here authenticates or encrypts.
//
// An address is "HOST:PORT", "[IPV6]:PORT", ":PORT" for loopback, or "unix:PATH".
namespace keg {

struct ChannelOptions {
  /// A call fails if it still has to wait this long after it began. Empty: no limit.
  std::optional<std::chrono::milliseconds> timeout{};
  /// Send messages of 32 KiB and more through shared memory. It needs a Unix socket, and nothing of the peer.
  bool shared_memory = false;
  /// Also asked ten times a second while a call waits.
  CancelCallback cancelled{};
  /// For a Listener on loopback or a Unix socket, which otherwise serves only its own user and root.
  bool any_user = false;
};

/// One end of a connection. Destroying it closes that end.
///
/// Lifetime: received tensors stay valid and unchanged without the Channel, and without the peer.
/// Threads:  any number. Sends take turns and so do receives, but one of each can run at once.
/// Throws:   Error. It has kIo and ETIMEDOUT for a timeout, kIo and EPIPE if the peer has closed its end, kIo
///           and ECONNRESET if the connection was reset, and kTruncated for either in mid-message. A message
///           that is refused or damaged is skipped where its size is sound and within the limit. Any other
///           failure in mid-message ends that direction for good.
class Channel {
 public:
  /// Uses a duplicate of a connected stream socket.
  explicit Channel(Descriptor socket, ChannelOptions options = {});
  [[nodiscard]] static Channel connect(const std::string& address, ChannelOptions options = {});
  /// Both ends of a new Unix socket, for threads or for a child that is forked later.
  [[nodiscard]] static std::pair<Channel, Channel> pair(const ChannelOptions& options = {});

  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) noexcept;
  ~Channel();

  /// The tensors may be changed as soon as either returns.
  void send(const Message& message);
  void send(const Value& tree, const WriteOptions& options = {});
  /// A struct, or any other serializable type, in the form that `save` gives it. Its contiguous numbers are
  /// sent from where they lie.
  template <serial::Typed T>
  void send(const T& typed, const WriteOptions& options = {}) {
    send(serial::borrowed_value(typed, options.limits), options);
  }

  [[nodiscard]] Value receive(const ReceiveOptions& options = {});
  /// Reads a T by the rules of `load<T>`. Numbers go from the socket straight into its vectors. A message
  /// that does not fit T is skipped.
  template <class T>
  [[nodiscard]] T receive(const ReceiveOptions& options = {}) {
    T typed{};
    receive_typed(direct::Destination(typed), options, true);
    return typed;
  }
  /// Waits for the start of a message. Returns false if the peer has closed its end instead.
  [[nodiscard]] bool wait();

  // For one thread that serves many peers with `poll`. These never wait for the peer, and have no timeout.

  /// Takes what has come of the next message, and returns it once it is whole. The next call, or `receive`,
  /// goes on where this one stopped. Empty also while another thread is receiving.
  [[nodiscard]] std::optional<Value> try_receive(const ReceiveOptions& options = {});
  template <class T>
  [[nodiscard]] std::optional<T> try_receive(const ReceiveOptions& options = {}) {
    T typed{};
    if (!receive_typed(direct::Destination(typed), options, false)) return std::nullopt;
    return std::optional<T>(std::in_place, std::move(typed));
  }
  /// Queues a message, and sends what the socket takes now. A later `send` waits behind it, and this waits
  /// for another thread's `send`.
  ///
  /// Lifetime: its tensors must stay unchanged until `flush` has returned true.
  void post(Message message);
  /// Sends more of what was posted, and returns whether all has gone. If not, poll for POLLOUT.
  [[nodiscard]] bool flush();

  /// ToRSh's framing: a big-endian u32 length, then the bytes. The default limit is ToRSh's own.
  void send_frame(std::span<const std::byte> bytes, std::uint32_t max_bytes = 100 << 20);
  [[nodiscard]] Bytes receive_frame(std::uint32_t max_bytes = 100 << 20);

  /// Ends the connection, also for other processes that share this end, and wakes each call that waits.
  void shutdown();
  /// For `poll`: the Channel never reads past a message.
  [[nodiscard]] Descriptor descriptor() const;

 private:
  struct Impl;
  friend class Listener;
  explicit Channel(std::unique_ptr<Impl> impl);
  bool receive_typed(const direct::Destination& typed, const ReceiveOptions& options, bool waits);

  std::unique_ptr<Impl> impl_;
};

/// Accepts connections. Any number of threads may use one. Destroying it removes a Unix socket's file.
class Listener {
 public:
  /// Port 0 is any free one. `options` hold for `accept`, and for the channels that it returns.
  explicit Listener(const std::string& address = ":0", ChannelOptions options = {});
  Listener(Listener&& other) noexcept;
  Listener& operator=(Listener&& other) noexcept;
  ~Listener();

  /// What it is bound to, in the form that `Channel::connect` takes.
  [[nodiscard]] std::string address() const;
  [[nodiscard]] Channel accept();
  /// Never waits. Empty if nobody has connected, or the first who had was turned away.
  [[nodiscard]] std::optional<Channel> try_accept();
  /// For `poll`.
  [[nodiscard]] Descriptor descriptor() const;
  /// Removes a Unix socket's file, and makes each `accept` in this process throw kInvalidArgument: within 0.1
  /// s, if it is waiting.
  void close();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg
#pragma GCC visibility pop
