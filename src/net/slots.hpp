#pragma once

#include <array>
#include <memory>

#include "io/shared_memory.hpp"
#include "io/socket.hpp"
#include "net/inbound.hpp"

// Messages through shared memory. The socket carries a notice that names a slot, and a descriptor whenever
// that slot gets a new segment. docs/format.md is the specification.
namespace keg::net {

inline constexpr std::size_t kSlots = 6;

/// A smaller message goes through the socket faster.
inline constexpr std::uint64_t kLeastShared = 32 << 10;

class SlotSender {
 public:
  /// Waits while the receiver is two messages behind. Adds to `sent` the bytes that the socket took.
  void send(const Message& message, const io::Socket& socket, const io::Deadline& deadline,
            std::uint64_t& sent);

 private:
  struct Slot {
    std::unique_ptr<io::SharedMemory> memory;
    std::uint64_t last_use = 0;
  };
  void wait_for_receiver(const io::Socket& socket, const io::Deadline& deadline) const;
  Slot& choose(std::uint64_t size);

  std::array<Slot, kSlots> slots_;
  std::uint64_t uses_ = 0;
};

bool is_notice(const Front& front);

class SlotReceiver {
 public:
  /// The message that a notice stands for. The sender may use its segment again once this, and each mapping
  /// of it, is gone. After a failure the two sides no longer agree on the slots.
  io::ReaderPtr open(const Front& notice, const io::Fd& passed, const std::string& name);

 private:
  std::array<std::shared_ptr<io::SharedMemory>, kSlots> slots_;
};

}  // namespace keg::net
