#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "device/driver.hpp"

namespace keg::device {

/// One thread's pinned buffers for chunks that a device checks and decodes itself, so that only their stored
/// bytes cross the bus. The thread fills one while the device works on the other.
///
/// Destroying it waits for the work that was started and drops the rest.
class Decoding {
 public:
  /// Throws, given the stored bytes of a chunk that the device refused.
  using Blame = std::function<void(const std::byte* stored)>;

  /// Has `fill` write the stored bytes to the address it is given, and queues the chunk. The driver must have
  /// answered `can_decode`, and the memory must have passed `expect_usable`.
  template <class Fill>
  void add(Queue queue, CodedChunk chunk, const Fill& fill, Blame blame) {
    fill(place(queue, chunk));
    add(chunk, std::move(blame));
  }

  /// Returns when all that was queued has its values.
  void finish();

 private:
  struct Slot {
    [[nodiscard]] std::span<CodedChunk> chunks() const;

    Pinned pinned;
    std::uint32_t used = 0;
    std::vector<Blame> blames;           // one for each chunk
    std::unique_ptr<Transfer> transfer;  // after `pinned`, which must outlive it
  };

  std::byte* place(Queue queue, CodedChunk& chunk);
  void add(const CodedChunk& chunk, Blame blame);
  void turn();

  std::array<Slot, 2> slots_;
  std::size_t current_ = 0;
  std::optional<Queue> queue_;  // of the current slot
};

}  // namespace keg::device
