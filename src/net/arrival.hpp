#pragma once

#include "io/socket.hpp"
#include "net/inbound.hpp"

namespace keg::net {

/// A message, or the notice of one in shared memory, that is gathered over calls which never wait.
class Arrival {
 public:
  [[nodiscard]] bool has_begun() const { return position_ != 0; }

  /// Takes all that the socket has of it, and nothing of the next. Returns whether it is whole. If this
  /// throws once it has begun, the next message cannot be found.
  bool gather(const io::Socket& socket, const ReceiveOptions& options);

  // Once it is whole.
  [[nodiscard]] const Front& front() const { return front_; }
  /// The descriptor that came with a notice, if any did.
  [[nodiscard]] const io::Fd& passed() const { return passed_; }
  /// All of a message, with its front.
  [[nodiscard]] const io::Mapping& memory() const { return memory_; }
  [[nodiscard]] std::uint64_t size() const { return position_; }

 private:
  bool fill(const io::Socket& socket, std::span<std::byte> whole, io::Fd* passed);

  Front front_{};
  io::Fd passed_;
  io::Mapping memory_;
  std::optional<std::uint64_t> size_;
  std::uint64_t position_ = 0;
};

}  // namespace keg::net
