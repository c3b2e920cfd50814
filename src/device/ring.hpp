#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/driver.hpp"
#include "io/memory.hpp"

namespace keg::device {

/// One thread's pinned buffers for one direction. The thread works on one while the device copies the other.
///
/// Positions count in a tensor's dense form, and no part is larger than kPinnedBytes. The tensors must have
/// passed `expect_usable`, and outlive the ring. Destroying it waits for the copies that were started and
/// drops the others.
class Ring {
 public:
  explicit Ring(Direction direction) : direction_(direction) {}

  /// kToDevice: has `fill` write `size` bytes to the address it is given, and queues them for `tensor`. If
  /// `fill` throws, they never get there.
  template <class Fill>
  void upload(const Tensor& tensor, std::uint64_t position, std::uint64_t size, const Fill& fill) {
    Part part{&tensor, position, size};
    fill(place(part));
    add(part);
  }
  /// kToHost: queues bytes of `tensor` for `out`.
  void download(const Tensor& tensor, std::uint64_t position, std::span<std::byte> out);

  /// Returns when all that was queued has arrived.
  void finish();

 private:
  struct Part {
    const Tensor* tensor;
    std::uint64_t position;
    std::uint64_t size;
    std::byte* out = nullptr;
    std::uint64_t at = 0;  // in the buffer

    [[nodiscard]] bool continues(const Part& last) const;
  };
  struct Slot {
    ~Slot() { release(); }
    void release() noexcept;

    Driver* driver = nullptr;
    std::shared_ptr<std::byte> pinned;
    std::vector<Part> parts;
    std::vector<std::unique_ptr<Transfer>> transfers;
  };

  std::byte* place(Part& part);
  void add(const Part& part);
  void turn();
  void start(Slot& slot);
  void complete(Slot& slot) const;

  Direction direction_;
  std::array<Slot, 2> slots_;
  std::size_t current_ = 0;
  io::Buffer reordering_;
};

}  // namespace keg::device
