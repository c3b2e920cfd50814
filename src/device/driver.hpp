#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "tensorkeg/tensor.hpp"

namespace keg::device {

/// The size of each pinned buffer: large enough to hide the cost of starting a copy, and to stay in the
/// cache.
inline constexpr std::uint64_t kPinnedBytes = 2 << 20;

enum class Direction { kToDevice, kToHost };

/// A device, and the stream whose work comes first.
struct Queue {
  Device device;
  void* stream = nullptr;

  friend bool operator==(const Queue&, const Queue&) = default;
};

/// `count` rows of `width` bytes to copy. Neither pitch is less than the width.
struct Rows {
  std::byte* device;
  std::byte* pinned;
  std::uint64_t width;
  std::uint64_t count;
  std::uint64_t device_pitch;
  std::uint64_t pinned_pitch;
};

/// Copies that have been started. Destroying it waits for them too, and reports nothing.
class Transfer {
 public:
  virtual ~Transfer() = default;
  virtual void wait() = 0;
};

/// All that the library asks of one type of device. Any thread may call it.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Throws kUnsupported if there is no such device.
  virtual void expect(Device device) = 0;
  /// Throws kInvalidArgument unless the queue can be used now, and `memory` is its device's.
  virtual void expect(Queue queue, std::span<const std::byte> memory) = 0;

  /// At least one byte of device memory, aligned to 256. Throws kLimit if there is none.
  virtual std::shared_ptr<std::byte> allocate(Device device, std::uint64_t size) = 0;

  /// Starts copies, which follow the work that is on the stream now. They may complete in any order, among
  /// themselves and among other transfers. If it throws, none is left running.
  virtual std::unique_ptr<Transfer> start(Queue queue, Direction direction, std::span<const Rows> copies) = 0;

  /// kPinnedBytes of host memory that serves all the driver's devices. Pinning is slow, so buffers that are
  /// given back are kept for later calls.
  std::shared_ptr<std::byte> take_pinned(Device device);
  void give_back(std::shared_ptr<std::byte> pinned) noexcept;

 private:
  virtual std::shared_ptr<std::byte> pin(Device device, std::uint64_t size) = 0;

  std::mutex mutex_;
  std::vector<std::shared_ptr<std::byte>> idle_;
};

/// Throws kUnsupported, with the reason, if this build or this machine has none.
Driver& driver_for(Device device);
/// For tests, while no call is running: `driver` serves devices of `type`. Null undoes it.
void set_driver(Device::Type type, Driver* driver);

inline bool is_on_device(const Tensor& tensor) { return tensor.device().type != Device::kCpu; }
Queue queue_of(const Tensor& tensor);

/// Throws, having copied nothing, if a tensor on a device cannot be copied from or to.
void expect_usable(const Tensor& tensor);

/// Throws the kUnsupported of a device that is missing.
[[noreturn]] void fail_missing(Device device, std::string_view why);

}  // namespace keg::device
