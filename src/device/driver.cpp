#include "device/driver.hpp"

#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"
#include "device/cuda/cuda.hpp"

namespace keg::device {
namespace {

// As many as one call can use: 16 threads, each with two buffers in each direction.
constexpr std::size_t kMostIdle = 64;

Device::Type replaced_type = Device::kCpu;
Driver* replacement = nullptr;

}  // namespace

std::shared_ptr<std::byte> Driver::take_pinned(Device device) {
  {
    const std::lock_guard lock(mutex_);
    idle_.reserve(kMostIdle);  // so that `give_back` cannot fail
    if (!idle_.empty()) {
      std::shared_ptr<std::byte> pinned = std::move(idle_.back());
      idle_.pop_back();
      return pinned;
    }
  }
  return pin(device, kPinnedBytes);
}

void Driver::give_back(std::shared_ptr<std::byte> pinned) noexcept {
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMostIdle) idle_.push_back(std::move(pinned));
}

Driver& driver_for(Device device) {
  if (replacement != nullptr && device.type == replaced_type) return *replacement;
  if (device.type != Device::kCuda) fail_missing(device, "tensorkeg reaches CPU and CUDA memory only");
#ifdef TENSORKEG_CUDA
  return cuda::driver(device);
#else
  fail_missing(device, "this build of tensorkeg has no CUDA back end");
#endif
}

void set_driver(Device::Type type, Driver* driver) {
  replaced_type = type;
  replacement = driver;
}

Queue queue_of(const Tensor& tensor) { return {tensor.device(), Tensor::Impl::of(tensor).stream}; }

void expect_usable(const Tensor& tensor) {
  if (tensor.byte_size() == 0) return;
  Driver& driver = driver_for(tensor.device());
  driver.expect(tensor.device());
  try {
    if (Tensor::Impl::of(tensor).big_endian) fail(Code::kUnsupported, "it is big-endian");
    const auto [lowest, highest] = Runs(tensor).extent();
    driver.expect(queue_of(tensor), {tensor.data() + lowest, tensor.data() + highest});
  } catch (const Error& error) {
    fail(error.code(), "the {} tensor on {} cannot be used: {}", describe(tensor), to_string(tensor.device()),
         error.what());
  }
}

void fail_missing(Device device, std::string_view why) {
  fail(Code::kUnsupported, "the device {} is not available: {}", to_string(device), why);
}

}  // namespace keg::device
