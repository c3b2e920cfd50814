#include "tensorkeg/channel.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/bytes.hpp"
#include "io/fork.hpp"
#include "io/listener.hpp"
#include "io/memory.hpp"
#include "io/socket.hpp"
#include "net/arrival.hpp"
#include "net/backlog.hpp"
#include "net/decode.hpp"
#include "net/inbound.hpp"
#include "net/outbound.hpp"
#include "net/slots.hpp"
#include "tensorkeg/torsh.hpp"

namespace keg {
namespace {

class SocketInbound final : public net::Inbound {
 public:
  SocketInbound(const io::Socket& socket, const io::Deadline& deadline)
      : Inbound(socket.name()), socket_(socket), deadline_(deadline) {}

  /// The descriptor that came with the front, if any did.
  [[nodiscard]] io::Fd& passed() { return passed_; }

 private:
  // A read of this size is still in the second-level cache when it is checked.
  static constexpr std::size_t kLargestRead = 512 << 10;
  // Smaller reads are served from a buffer.
  static constexpr std::size_t kLeastRead = 16 << 10;

  std::size_t fetch(std::span<std::byte> out) override {
    if (!size()) {
      const std::size_t got = socket_.receive(out, deadline_, &passed_);
      if (got == 0 && position() == 0) socket_.expect_clean_end();
      return got;
    }
    if (ahead_.empty()) {
      const std::uint64_t left = *size() - position();
      if (out.size() >= std::min<std::uint64_t>(kLeastRead, left)) {
        if (left > kLargestRead) deadline_.check_cancelled();
        return socket_.receive(out.first(std::min(out.size(), kLargestRead)), deadline_);
      }
      const std::span<std::byte> room = buffer_.get(std::min<std::uint64_t>(4 * kLeastRead, left));
      ahead_ = room.first(socket_.receive(room, deadline_));
    }
    const std::size_t size = std::min(out.size(), ahead_.size());
    std::memcpy(out.data(), ahead_.data(), size);
    ahead_ = ahead_.subspan(size);
    return size;
  }

  const io::Socket& socket_;
  const io::Deadline& deadline_;
  io::Fd passed_;
  io::Buffer buffer_;
  std::span<std::byte> ahead_;
};

class SocketSink final : public Sink {
 public:
  SocketSink(const io::Socket& socket, const io::Deadline& deadline, std::uint64_t& sent)
      : socket_(socket), deadline_(deadline), sent_(sent) {}

  void write(std::span<const std::byte> bytes) override { socket_.send({&bytes, 1}, deadline_, sent_); }

 private:
  const io::Socket& socket_;
  const io::Deadline& deadline_;
  std::uint64_t& sent_;
};

void check_options(const ChannelOptions& options, bool is_local, const std::string& name) {
  if (options.shared_memory && !is_local) {
    fail(Code::kInvalidArgument, R"({}: shared memory needs a Unix socket, with an address like "unix:PATH")",
         printable(name));
  }
}

}  // namespace

struct Channel::Impl {
  // Sending, or receiving.
  class Direction {
   public:
    explicit Direction(std::string_view action) : action_(action) {}

    [[nodiscard]] std::unique_lock<io::Mutex> enter(const std::string& name, const io::Deadline& deadline) {
      std::unique_lock lock(mutex_, std::chrono::milliseconds(0));
      while (!lock && !lock.try_lock_for(deadline.check(name, action_))) {
      }
      expect_usable(name);
      return lock;
    }

    /// The lock is not held if another thread has the turn.
    [[nodiscard]] std::unique_lock<io::Mutex> try_enter(const std::string& name) {
      std::unique_lock lock(mutex_, std::chrono::milliseconds(0));
      if (lock) expect_usable(name);
      return lock;
    }

    bool in_step = true;

   private:
    void expect_usable(const std::string& name) {
      is_parents_ = mutex_.was_abandoned() || is_parents_;
      if (is_parents_) {
        fail(Code::kInvalidArgument,
             "{}: cannot {}: a thread of the parent was doing so when this process was forked",
             printable(name), action_);
      }
      if (!in_step) {
        fail(Code::kIo, "{}: cannot {}: an earlier call failed in mid-message. Connect again",
             printable(name), action_);
      }
    }

    std::string_view action_;
    io::Mutex mutex_;
    bool is_parents_ = false;
  };

  Impl(io::Socket connected, ChannelOptions chosen)
      : socket(std::move(connected)), options(std::move(chosen)) {
    check_options(options, socket.is_local(), socket.name());
  }

  [[nodiscard]] io::Deadline start() const { return {options.timeout, options.cancelled}; }

  template <class Write>
  void send(const Write& write) {
    const io::Deadline deadline = start();
    const auto turn = sending.enter(socket.name(), deadline);
    while (!backlog.flush(socket)) socket.wait_to_send(deadline);
    std::uint64_t sent = 0;
    try {
      write(deadline, sent);
    } catch (...) {
      sending.in_step = sent == 0;
      throw;
    }
  }

  Value receive_message(net::Wanted wanted) {
    const io::Deadline deadline = start();
    const auto turn = receiving.enter(socket.name(), deadline);
    if (arrival.has_begun()) {
      while (!gather(wanted.options)) socket.wait_to_receive(deadline);
      return decode_arrival(wanted);
    }
    net::Front front;
    io::Fd passed;
    std::optional<Value> tree = receive(deadline, [&](SocketInbound& inbound) -> std::optional<Value> {
      inbound.read(front);
      if (!net::is_notice(front)) return net::receive(inbound, front, wanted);
      passed = std::move(inbound.passed());
      return {};
    });
    return tree ? std::move(*tree) : decode_shared(front, passed, wanted);
  }

  std::optional<Value> try_receive(net::Wanted wanted) {
    const auto turn = receiving.try_enter(socket.name());
    if (!turn || !gather(wanted.options)) return {};
    return decode_arrival(wanted);
  }

  // The rest are for the holder of the turn to receive.

  template <class Read>
  std::invoke_result_t<Read, SocketInbound&> receive(const io::Deadline& deadline, const Read& read) {
    SocketInbound inbound(socket, deadline);
    try {
      return read(inbound);
    } catch (...) {
      receiving.in_step = false;
      receiving.in_step = inbound.recover();
      throw;
    }
  }

  /// Takes what has come of a message, and returns whether that is all.
  bool gather(const ReceiveOptions& receiving_options) {
    try {
      return arrival.gather(socket, receiving_options);
    } catch (...) {
      receiving.in_step = !arrival.has_begun();
      throw;
    }
  }

  Value decode_arrival(net::Wanted wanted) {
    net::Arrival whole = std::exchange(arrival, {});
    if (net::is_notice(whole.front())) return decode_shared(whole.front(), whole.passed(), wanted);
    return net::decode_whole(socket.name(), whole.memory(), whole.size(), wanted);
  }

  Value decode_shared(const net::Front& notice, const io::Fd& passed, net::Wanted wanted) {
    receiving.in_step = false;
    io::ReaderPtr message = segments_in.open(notice, passed, socket.name());
    receiving.in_step = true;
    net::check_size(socket.name(), message->size(), wanted.options);
    return net::decode_whole(std::move(message), wanted, !io::SharedMemory::are_scarce());
  }

  io::Socket socket;
  ChannelOptions options;
  Direction sending{"send"};
  Direction receiving{"receive"};
  net::SlotSender segments_out;
  net::SlotReceiver segments_in;
  net::Backlog backlog;
  net::Arrival arrival;
};

Channel::Channel(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Channel::Channel(Descriptor socket, ChannelOptions options)
    : Channel(std::make_unique<Impl>(io::Socket::duplicate(socket.fd), std::move(options))) {}
Channel::Channel(Channel&& other) noexcept = default;
Channel& Channel::operator=(Channel&& other) noexcept = default;
Channel::~Channel() = default;

Channel Channel::connect(const std::string& address, ChannelOptions options) {
  io::Socket socket = io::Socket::connect(address, {options.timeout, options.cancelled});
  return Channel(std::make_unique<Impl>(std::move(socket), std::move(options)));
}

std::pair<Channel, Channel> Channel::pair(const ChannelOptions& options) {
  auto [first, second] = io::Socket::pair();
  return {Channel(std::make_unique<Impl>(std::move(first), options)),
          Channel(std::make_unique<Impl>(std::move(second), options))};
}

void Channel::send(const Message& message) {
  impl_->send([&](const io::Deadline& deadline, std::uint64_t& sent) {
    if (impl_->options.shared_memory && message.size() >= net::kLeastShared) {
      impl_->segments_out.send(message, impl_->socket, deadline, sent);
    } else {
      impl_->socket.send(message.buffers(), deadline, sent);
    }
  });
}

void Channel::send(const Value& tree, const WriteOptions& options) {
  auto layout = impl_->options.shared_memory ? std::nullopt : net::layout_to_stream(tree, options);
  if (!layout) return send(Message(tree, options));
  impl_->send([&](const io::Deadline& deadline, std::uint64_t& sent) {
    SocketSink sink(impl_->socket, deadline, sent);
    net::stream(*layout, options, sink);
  });
}

void Channel::post(Message message) {
  const auto turn = impl_->sending.enter(impl_->socket.name(), impl_->start());
  impl_->backlog.add(std::move(message));
  impl_->backlog.flush(impl_->socket);
}

bool Channel::flush() {
  const auto turn = impl_->sending.try_enter(impl_->socket.name());
  return turn && impl_->backlog.flush(impl_->socket);
}

Value Channel::receive(const ReceiveOptions& options) { return impl_->receive_message({options}); }

std::optional<Value> Channel::try_receive(const ReceiveOptions& options) {
  return impl_->try_receive({options});
}

bool Channel::receive_typed(const direct::Destination& typed, const ReceiveOptions& options, bool waits) {
  // With these two, the caller chooses the tensors' memory.
  const bool needs_tree = !options.into.is_null() || options.on_header;
  const net::Wanted wanted{options, needs_tree ? nullptr : &typed};
  const std::optional<Value> tree = waits ? impl_->receive_message(wanted) : impl_->try_receive(wanted);
  if (tree && needs_tree) net::convert(impl_->socket.name(), *tree, typed, options.read);
  return tree.has_value();
}

bool Channel::wait() {
  const io::Deadline deadline = impl_->start();
  const auto turn = impl_->receiving.enter(impl_->socket.name(), deadline);
  return impl_->arrival.has_begun() || impl_->socket.wait(deadline);
}

void Channel::send_frame(std::span<const std::byte> bytes, std::uint32_t max_bytes) {
  const Bytes frame = torsh::frame(bytes, max_bytes);
  const std::span<const std::byte> whole = frame;
  impl_->send([&](const io::Deadline& deadline, std::uint64_t& sent) {
    impl_->socket.send({&whole, 1}, deadline, sent);
  });
}

Bytes Channel::receive_frame(std::uint32_t max_bytes) {
  const io::Deadline deadline = impl_->start();
  const auto turn = impl_->receiving.enter(impl_->socket.name(), deadline);
  if (impl_->arrival.has_begun()) {
    fail(Code::kInvalidArgument, "{}: cannot receive a frame: try_receive has taken part of a message",
         printable(impl_->socket.name()));
  }
  return impl_->receive(deadline, [&](SocketInbound& inbound) {
    std::array<std::byte, 4> prefix;
    inbound.read(prefix);
    const std::uint32_t size = __builtin_bswap32(load_number<std::uint32_t>(prefix.data()));
    if (size > max_bytes) {
      fail(Code::kLimit, "{}: the frame takes {} bytes, more than {} (the limit max_bytes)",
           printable(inbound.name()), size, max_bytes);
    }
    inbound.expect(prefix.size() + size);
    // It grows as the bytes come, so that a false length costs nothing.
    Bytes bytes;
    for (std::size_t done = 0; done < size; done = bytes.size()) {
      bytes.resize(std::min<std::size_t>(size, std::max<std::size_t>(2 * done, 1 << 20)));
      inbound.read(std::span(bytes).subspan(done));
    }
    return bytes;
  });
}

void Channel::shutdown() { impl_->socket.shutdown(); }
Descriptor Channel::descriptor() const { return {impl_->socket.fd()}; }

struct Listener::Impl {
  Impl(const std::string& address, ChannelOptions chosen)
      : socket(address, chosen.any_user), options(std::move(chosen)) {
    check_options(options, socket.is_local(), address);
  }
  io::ListeningSocket socket;
  ChannelOptions options;
};

Listener::Listener(const std::string& address, ChannelOptions options)
    : impl_(std::make_unique<Impl>(address, std::move(options))) {}
Listener::Listener(Listener&& other) noexcept = default;
Listener& Listener::operator=(Listener&& other) noexcept = default;
Listener::~Listener() = default;

std::string Listener::address() const { return impl_->socket.address(); }

void Listener::close() { impl_->socket.close(); }

Channel Listener::accept() {
  const ChannelOptions& options = impl_->options;
  return Channel(
      std::make_unique<Channel::Impl>(impl_->socket.accept({options.timeout, options.cancelled}), options));
}

std::optional<Channel> Listener::try_accept() {
  std::optional<io::Socket> socket = impl_->socket.try_accept();
  if (!socket) return {};
  return Channel(std::make_unique<Channel::Impl>(std::move(*socket), impl_->options));
}

Descriptor Listener::descriptor() const { return {impl_->socket.fd()}; }

}  // namespace keg
