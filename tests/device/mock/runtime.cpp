// The few calls of the CUDA runtime that torch needs for its allocator, its streams and dense copies, on top
// of the mock driver. With this preloaded, an unchanged torch makes real CUDA tensors. No kernel can run.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

namespace {

thread_local int current_device = 0;

CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

template <class Call>
cudaError_t on_current_device(const Call& call) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  cuInit(0);
  cuDeviceGet(&device, current_device);
  cuDevicePrimaryCtxRetain(&context, device);
  cuCtxPushCurrent(context);
  const CUresult result = call();
  cuCtxPopCurrent(&context);
  return static_cast<cudaError_t>(result);  // the numbers agree
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  return on_current_device([&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  std::strcpy(properties->name, "mock");
  properties->major = 9;
  properties->totalGlobalMem = std::size_t{4} << 30;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = std::size_t{4} << 30;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t size) {
  return on_current_device([&] { return cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), size); });
}

cudaError_t cudaFree(void* memory) {
  return on_current_device([&] { return memory != nullptr ? cuMemFree(address_of(memory)) : CUDA_SUCCESS; });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t size, unsigned flags) {
  return on_current_device([&] { return cuMemHostAlloc(memory, size, flags); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return on_current_device([&] {
    if (kind == cudaMemcpyDeviceToDevice)
      return cuMemcpyDtoDAsync(address_of(to), address_of(from), size, stream);
    cuStreamSynchronize(stream);  // the host's side is pageable
    return kind == cudaMemcpyHostToDevice ? cuMemcpyHtoD(address_of(to), from, size)
                                          : cuMemcpyDtoH(to, address_of(from), size);
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return on_current_device([&] { return cuStreamCreate(stream, flags); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return on_current_device([&] { return cuStreamSynchronize(stream); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, std::size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

}  // extern "C"
