#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <ranges>
#include <utility>

#include "core/text.hpp"
#include "device/far_memory.hpp"
#include "device/rig.hpp"

namespace keg::test {
namespace {

using device::Direction;
using device::Queue;
using device::Rows;

class LateRig final : public Rig, public device::Driver {
 public:
  LateRig() { device::set_driver(Device::kCuda, this); }
  ~LateRig() override { device::set_driver(Device::kCuda, nullptr); }

  int device_count() override { return 2; }
  void* new_stream(int device) override { return &streams_.emplace_back(device); }

  void put(int device, std::byte* to, std::span<const std::byte> bytes) override {
    std::memcpy(memory_.bytes(device, to, bytes.size()), bytes.data(), bytes.size());
  }
  void get(int device, std::byte* from, std::span<std::byte> bytes) override {
    std::memcpy(bytes.data(), memory_.bytes(device, from, bytes.size()), bytes.size());
  }
  void copy_later(Queue queue, std::byte* to, std::byte* from, std::size_t size) override {
    stream_of(queue).work.emplace_back([=, this, index = queue.device.index] {
      std::memcpy(memory_.bytes(index, to, size), memory_.bytes(index, from, size), size);
    });
  }
  void synchronise(Queue queue) override {
    for (const auto& work : std::exchange(stream_of(queue).work, {})) work();
  }
  void capture(Queue queue, bool on) override { stream_of(queue).is_capturing = on; }

  bool fail_after(int calls) override { return std::exchange(calls_left_, calls) >= 0; }
  int leftovers() override { return static_cast<int>(memory_.block_count()) + unfinished_; }

  void expect(Device device) override {
    if (device.index < 0 || device.index >= device_count()) device::fail_missing(device, "there are two");
  }
  void expect(Queue queue, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    const FarMemory::Block block = memory_.find(const_cast<std::byte*>(bytes.data()));
    if (stream_of(queue).device != queue.device.index)
      fail(Code::kInvalidArgument, "another device's stream");
    if (stream_of(queue).is_capturing) fail(Code::kInvalidArgument, "a graph is being captured");
    if (block.size < bytes.size()) fail(Code::kInvalidArgument, "not in device memory");
    if (block.device != queue.device.index) fail(Code::kInvalidArgument, "it is on cuda:{}", block.device);
  }

  std::shared_ptr<std::byte> allocate(Device device, std::uint64_t size) override {
    const std::lock_guard lock(mutex_);
    count_call(device);
    std::byte* address = memory_.allocate(device.index, size);
    if (address == nullptr) fail(Code::kLimit, "{}: out of memory", to_string(device));
    return {address, [this](std::byte* freed) {
              const std::lock_guard freeing(mutex_);
              memory_.free(freed);
            }};
  }

  std::unique_ptr<device::Transfer> start(Queue queue, Direction direction,
                                          std::span<const Rows> copies) override {
    const std::lock_guard lock(mutex_);
    count_call(queue.device);
    ++unfinished_;
    return std::make_unique<LateTransfer>(*this, queue, direction, copies);
  }

 private:
  struct Stream {
    explicit Stream(int index) : device(index) {}
    int device;
    bool is_capturing = false;
    std::vector<std::function<void()>> work;
  };

  class LateTransfer final : public device::Transfer {
   public:
    LateTransfer(LateRig& rig, Queue queue, Direction direction, std::span<const Rows> copies)
        : rig_(rig), queue_(queue), direction_(direction), copies_(copies.begin(), copies.end()) {}
    ~LateTransfer() override {
      const std::lock_guard lock(rig_.mutex_);
      run();
      --rig_.unfinished_;
    }
    void wait() override {
      const std::lock_guard lock(rig_.mutex_);
      rig_.count_call(queue_.device);
      run();
    }

   private:
    void run() {
      rig_.synchronise(queue_);
      for (const Rows& rows : std::views::reverse(copies_)) {
        require(rows.device_pitch >= rows.width && rows.pinned_pitch >= rows.width, "rows must not overlap");
        std::byte* far = rig_.memory_.bytes(queue_.device.index, rows.device,
                                            (rows.count - 1) * rows.device_pitch + rows.width);
        for (std::uint64_t row = 0; row < rows.count; ++row) {
          std::byte* to = far + row * rows.device_pitch;
          std::byte* from = rows.pinned + row * rows.pinned_pitch;
          if (direction_ == Direction::kToHost) std::swap(to, from);
          std::memcpy(to, from, rows.width);
        }
      }
      copies_.clear();
    }

    LateRig& rig_;
    Queue queue_;
    Direction direction_;
    std::vector<Rows> copies_;
  };

  std::shared_ptr<std::byte> pin(Device /*device*/, std::uint64_t size) override {
    return {new std::byte[size], std::default_delete<std::byte[]>()};
  }

  Stream& stream_of(Queue queue) {
    return queue.stream != nullptr ? *static_cast<Stream*>(queue.stream) : streams_[queue.device.index];
  }
  void count_call(Device device) {
    if (std::exchange(calls_left_, std::max(calls_left_ - 1, -1)) == 0)
      fail(Code::kIo, "{}: the device failed", to_string(device));
  }

  std::mutex mutex_;
  FarMemory memory_;
  std::deque<Stream> streams_{Stream(0), Stream(1)};  // the default streams come first
  int unfinished_ = 0;
  int calls_left_ = -1;
};

}  // namespace

std::unique_ptr<Rig> late_rig() { return std::make_unique<LateRig>(); }

}  // namespace keg::test
