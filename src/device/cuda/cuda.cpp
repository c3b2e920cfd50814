#include "device/cuda/cuda.hpp"

#include <algorithm>
#include <array>

#include "core/once.hpp"
#include "core/text.hpp"
#include "device/cuda/library.hpp"

// Copies go on the caller's own stream, in the device's primary context, which is the one that the CUDA
// runtime and torch use. Stream order then puts them after the caller's work.
namespace keg::device::cuda {
namespace {

CUdeviceptr address_of(const std::byte* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

// On one of our threads, CU_STREAM_PER_THREAD would mean that thread's stream and not the caller's. The
// legacy stream waits for the per-thread streams of all threads.
CUstream stream_of(Queue queue) {
  return queue.stream == nullptr || queue.stream == CU_STREAM_PER_THREAD
             ? CU_STREAM_LEGACY
             : static_cast<CUstream>(queue.stream);
}

// One device. Its primary context is retained on first use, for the life of the process.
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

  // Runs `call` with the context current, and leaves the thread's own as it was.
  template <class Call>
  CUresult within(const Call& call) const {
    if (const CUresult pushed = cu->cuCtxPushCurrent(context); pushed != CUDA_SUCCESS) return pushed;
    const CUresult result = call();
    CUcontext popped = nullptr;
    cu->cuCtxPopCurrent(&popped);
    return result;
  }
};

CUresult enqueue(const Gpu& gpu, Direction direction, const Rows& rows, CUstream stream) {
  const Library& cu = *gpu.cu;
  const bool up = direction == Direction::kToDevice;
  if (rows.count == 1 || std::max(rows.device_pitch, rows.pinned_pitch) > gpu.max_pitch) {
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      const CUdeviceptr device = address_of(rows.device + row * rows.device_pitch);
      std::byte* pinned = rows.pinned + row * rows.pinned_pitch;
      const CUresult result = up ? cu.cuMemcpyHtoDAsync(device, pinned, rows.width, stream)
                                 : cu.cuMemcpyDtoHAsync(pinned, device, rows.width, stream);
      if (result != CUDA_SUCCESS) return result;
    }
    return CUDA_SUCCESS;
  }

  CUDA_MEMCPY2D copy{};
  copy.WidthInBytes = rows.width;
  copy.Height = rows.count;
  if (up) {
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = rows.pinned;
    copy.srcPitch = rows.pinned_pitch;
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.dstDevice = address_of(rows.device);
    copy.dstPitch = rows.device_pitch;
  } else {
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = address_of(rows.device);
    copy.srcPitch = rows.device_pitch;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST;
    copy.dstHost = rows.pinned;
    copy.dstPitch = rows.pinned_pitch;
  }
  return cu.cuMemcpy2DAsync(&copy, stream);
}

class CudaTransfer final : public Transfer {
 public:
  CudaTransfer(const Gpu& gpu, CUstream stream, Direction direction, std::span<const Rows> copies)
      : gpu_(gpu) {
    const Library& cu = *gpu.cu;
    const CUresult started = gpu.within([&] {
      // A thread that waits for it sleeps, and leaves its core to those that read and check.
      CUresult result = cu.cuEventCreate(&event_, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
      if (result != CUDA_SUCCESS) return result;
      for (const Rows& rows : copies) {
        if (result == CUDA_SUCCESS) result = enqueue(gpu, direction, rows, stream);
      }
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

int count_devices(const Library& cu) {
  int count = 0;
  CUresult result = cu.cuInit(0);
  if (result == CUDA_SUCCESS) result = cu.cuDeviceGetCount(&count);
  if (result != CUDA_SUCCESS) fail(Code::kUnsupported, "{}", cu.describe(result));
  return count;
}

class CudaDriver final : public Driver {
 public:
  CudaDriver() : gpus_(count_devices(cu_)) {
    for (std::int32_t index = 0; Gpu & gpu : gpus_) {
      gpu.cu = &cu_;
      gpu.device = {Device::kCuda, index++};
    }
  }

  void expect(Device device) override { opened(device); }

  void expect(Queue queue, std::span<const std::byte> memory) override {
    const Gpu& gpu = opened(queue.device);
    CUcontext context = nullptr;
    gpu.check(gpu.within([&] { return cu_.cuStreamGetCtx(stream_of(queue), &context); }), "query the stream");
    if (context != gpu.context) {
      fail(Code::kInvalidArgument,
           "its stream belongs to another device, or to a context that is not primary");
    }
    // A captured copy would not run, and waiting for it would spoil the caller's graph.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult asked = gpu.within([&] { return cu_.cuStreamIsCapturing(stream_of(queue), &status); });
    if (asked == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE) {
      fail(Code::kInvalidArgument, "a CUDA graph is being captured");
    }
    gpu.check(asked, "query the stream");
    expect_on(gpu, memory.data());
    expect_on(gpu, memory.data() + memory.size() - 1);
  }

  std::shared_ptr<std::byte> allocate(Device device, std::uint64_t size) override {
    const Gpu& gpu = opened(device);
    CUdeviceptr address = 0;
    gpu.check(gpu.within([&] { return cu_.cuMemAlloc(&address, size); }),
              fmt::format("allocate {} bytes", size));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
    return {reinterpret_cast<std::byte*>(address),
            [&gpu](std::byte* memory) { gpu.within([&] { return gpu.cu->cuMemFree(address_of(memory)); }); }};
  }

  std::unique_ptr<Transfer> start(Queue queue, Direction direction, std::span<const Rows> copies) override {
    return std::make_unique<CudaTransfer>(opened(queue.device), stream_of(queue), direction, copies);
  }

 private:
  std::shared_ptr<std::byte> pin(Device device, std::uint64_t size) override {
    const Gpu& gpu = opened(device);
    void* memory = nullptr;
    gpu.check(gpu.within([&] { return cu_.cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_PORTABLE); }),
              "allocate pinned host memory");
    return {static_cast<std::byte*>(memory),
            [&gpu](std::byte* pinned) { gpu.within([&] { return gpu.cu->cuMemFreeHost(pinned); }); }};
  }

  const Gpu& opened(Device device) {
    if (device.index < 0 || device.index >= std::ssize(gpus_)) {
      fail_missing(device, fmt::format("this process sees {} CUDA device{}", gpus_.size(),
                                       gpus_.size() == 1 ? "" : "s"));
    }
    gpus_[device.index].open();
    return gpus_[device.index];
  }

  // With the wrong index, copies would not wait for the work that writes the tensor.
  void expect_on(const Gpu& gpu, const std::byte* byte) const {
    unsigned type = 0;
    unsigned is_managed = 0;
    int index = 0;
    std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> answers{&type, &is_managed, &index};
    gpu.check(gpu.within([&] {
      return cu_.cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address_of(byte));
    }),
              "query the memory");
    if (is_managed != 0) return;
    if (type != CU_MEMORYTYPE_DEVICE) fail(Code::kInvalidArgument, "its bytes are not all in device memory");
    if (index != gpu.device.index) fail(Code::kInvalidArgument, "its memory is on cuda:{}", index);
  }

  Library cu_;
  std::vector<Gpu> gpus_;
};

}  // namespace

Driver& driver(Device wanted) {
  try {
    return once([] { return CudaDriver(); });
  } catch (const Error& error) {
    fail_missing(wanted, error.what());
  }
}

}  // namespace keg::device::cuda
