#include <dlfcn.h>

#include <chrono>
#include <thread>

#include "core/text.hpp"
#include "device/cuda/library.hpp"
#include "device/rig.hpp"

namespace keg::test {
namespace {

using device::Queue;

CUdeviceptr address_of(std::byte* memory) { return reinterpret_cast<CUdeviceptr>(memory); }
CUstream stream_of(Queue queue) { return static_cast<CUstream>(queue.stream); }

class CudaRig final : public Rig, device::cuda::Library {
 public:
  CudaRig() {
    check(cuInit(0));
    check(cuDeviceGetCount(&count_));
  }

  int device_count() override { return count_; }
  void* per_thread_stream() override { return CU_STREAM_PER_THREAD; }

  void* new_stream(int device) override {
    CUstream stream = nullptr;
    on(device, [&] { check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)); });
    return stream;
  }
  void put(int device, std::byte* to, std::span<const std::byte> bytes) override {
    on(device, [&] {
      check(cuMemcpyHtoD(address_of(to), bytes.data(), bytes.size()));
      check(cuStreamSynchronize(nullptr));  // from pageable memory, that call may return early
    });
  }
  void get(int device, std::byte* from, std::span<std::byte> bytes) override {
    on(device, [&] { check(cuMemcpyDtoH(bytes.data(), address_of(from), bytes.size())); });
  }
  void copy_later(Queue queue, std::byte* to, std::byte* from, std::size_t size) override {
    const CUhostFn pause = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); };
    on(queue.device.index, [&] {
      check(cuLaunchHostFunc(stream_of(queue), pause, nullptr));
      check(cuMemcpyDtoDAsync(address_of(to), address_of(from), size, stream_of(queue)));
    });
  }
  void synchronise(Queue queue) override {
    on(queue.device.index, [&] { check(cuStreamSynchronize(stream_of(queue))); });
  }
  void capture(Queue queue, bool start) override {
    on(queue.device.index, [&] {
      if (start) return check(cuStreamBeginCapture(stream_of(queue), CU_STREAM_CAPTURE_MODE_GLOBAL));
      CUgraph graph = nullptr;
      check(cuStreamEndCapture(stream_of(queue), &graph));
      check(cuGraphDestroy(graph));
    });
  }

  bool fail_after(int calls) override { return mock_fail_after_ == nullptr || mock_fail_after_(calls) != 0; }
  int leftovers() override {
    CUcontext current = nullptr;
    check(cuCtxGetCurrent(&current));
    return (current != nullptr ? 1 : 0) + (mock_leftovers_ != nullptr ? mock_leftovers_() : 0);
  }

 private:
  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) fail(Code::kIo, "{}", describe(result));
  }
  // No context stays current, so the library cannot lean on the test's.
  template <class Work>
  void on(int index, const Work& work) {
    CUdevice device = 0;
    CUcontext context = nullptr;
    check(cuDeviceGet(&device, index));
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxPushCurrent(context));
    work();
    check(cuCtxPopCurrent(&context));
  }

  KEG_CUDA_FUNCTION(cuCtxGetCurrent);
  KEG_CUDA_FUNCTION(cuGraphDestroy);
  KEG_CUDA_FUNCTION(cuLaunchHostFunc);
  KEG_CUDA_FUNCTION(cuMemcpyDtoDAsync);
  KEG_CUDA_FUNCTION(cuMemcpyDtoH);
  KEG_CUDA_FUNCTION(cuMemcpyHtoD);
  KEG_CUDA_FUNCTION(cuStreamBeginCapture);
  KEG_CUDA_FUNCTION(cuStreamCreate);
  KEG_CUDA_FUNCTION(cuStreamEndCapture);

  void* library_ = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int (*mock_fail_after_)(int) = reinterpret_cast<int (*)(int)>(::dlsym(library_, "mock_fail_after"));
  int (*mock_leftovers_)() = reinterpret_cast<int (*)()>(::dlsym(library_, "mock_leftovers"));
  int count_ = 0;
};

}  // namespace

std::unique_ptr<Rig> cuda_rig() { return std::make_unique<CudaRig>(); }

}  // namespace keg::test
