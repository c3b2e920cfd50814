#pragma once

#include <mutex>

#include "core/text.hpp"
#include "device/cuda/library.hpp"
#include "device/driver.hpp"

namespace keg::device::cuda {

inline CUdeviceptr address_of(const std::byte* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

/// One device. Its primary context is retained on first use, for the life of the process.
struct Gpu {
  const Library* cu = nullptr;
  Device device;
  std::mutex mutex;
  CUcontext context = nullptr;
  std::uint64_t max_pitch = 0;

  void check(CUresult result, std::string_view action) const {
    if (result == CUDA_SUCCESS) return;
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::kLimit : Code::kIo, "{}: cannot {}: {}",
         to_string(device), action, cu->describe(result));
  }

  void open() {
    const std::lock_guard lock(mutex);
    if (context != nullptr) return;
    CUdevice handle = 0;
    int pitch = 0;
    CUcontext retained = nullptr;
    check(cu->cuDeviceGet(&handle, device.index), "open the device");
    check(cu->cuDeviceGetAttribute(&pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH, handle), "open the device");
    check(cu->cuDevicePrimaryCtxRetain(&retained, handle), "open the device");
    max_pitch = pitch;
    context = retained;
  }

  /// Runs `call` with the context current, and leaves the thread's own as it was.
  template <class Call>
  CUresult within(const Call& call) const {
    if (const CUresult pushed = cu->cuCtxPushCurrent(context); pushed != CUDA_SUCCESS) return pushed;
    const CUresult result = call();
    CUcontext popped = nullptr;
    cu->cuCtxPopCurrent(&popped);
    return result;
  }
};

/// The work that `enqueue` puts on a stream.
class CudaTransfer final : public Transfer {
 public:
  template <class Enqueue>
  CudaTransfer(const Gpu& gpu, CUstream stream, const Enqueue& enqueue) : gpu_(gpu) {
    const Library& cu = *gpu.cu;
    const CUresult started = gpu.within([&] {
      // A thread that waits for it sleeps, and leaves its core to those that read and check.
      CUresult result = cu.cuEventCreate(&event_, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
      if (result != CUDA_SUCCESS) return result;
      result = enqueue();
      if (result == CUDA_SUCCESS) result = cu.cuEventRecord(event_, stream);
      if (result != CUDA_SUCCESS) {
        cu.cuStreamSynchronize(stream);
        cu.cuEventDestroy(event_);
      }
      return result;
    });
    gpu.check(started, "start a copy");
  }
  CudaTransfer(const CudaTransfer&) = delete;
  CudaTransfer& operator=(const CudaTransfer&) = delete;

  ~CudaTransfer() override {
    gpu_.within([&] {
      if (!complete_) gpu_.cu->cuEventSynchronize(event_);
      return gpu_.cu->cuEventDestroy(event_);
    });
  }

  void wait() override {
    gpu_.check(gpu_.within([&] { return gpu_.cu->cuEventSynchronize(event_); }), "complete a copy");
    complete_ = true;
  }

 private:
  const Gpu& gpu_;
  CUevent event_ = nullptr;
  bool complete_ = false;
};

}  // namespace keg::device::cuda
