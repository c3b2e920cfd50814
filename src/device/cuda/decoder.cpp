#include "device/cuda/decoder.hpp"

#include "device/lanes.hpp"

#ifdef TENSORKEG_CUDA_KERNEL
// kernel.cu, as nvcc built it for each family of GPUs.
extern "C" unsigned long long tensorkeg_kernel_image[];
static const void* kernel_image() { return tensorkeg_kernel_image; }
#else
static const void* kernel_image() { return nullptr; }
#endif

namespace keg::device::cuda {

CUresult Decoder::set_up(const Library& cu) {
  CUmodule module = nullptr;
  CUresult result = cu.cuModuleLoadData(&module, kernel_image());
  if (result == CUDA_SUCCESS) result = cu.cuModuleGetFunction(&kernel_, module, "keg_decode");
  for (Line& line : lines_) {
    if (result == CUDA_SUCCESS) result = cu.cuStreamCreate(&line.stream, CU_STREAM_NON_BLOCKING);
  }
  return result == CUDA_SUCCESS ? cu.cuMemAlloc(&buffers_, kStreams * kPinnedBytes) : result;
}

bool Decoder::is_ready(const Gpu& gpu) {
  // A failure needs no report: the CPU gives the same values, and its copies meet any fault of the device.
  std::call_once(once_, [&] {
    if (kernel_image() == nullptr) return;
    if (gpu.within([&] { return set_up(*gpu.cu); }) != CUDA_SUCCESS) buffers_ = 0;
  });
  return buffers_ != 0;
}

std::unique_ptr<Transfer> Decoder::start(const Gpu& gpu, std::span<const std::byte> stored,
                                         std::span<CodedChunk> chunks) {
  const std::size_t number = next_line_++ % kStreams;
  Line& line = lines_[number];
  CUdeviceptr buffer = buffers_ + number * kPinnedBytes;
  CodedChunk* list = chunks.data();
  std::array<void*, 2> arguments{static_cast<void*>(&list), &buffer};
  const std::lock_guard lock(line.mutex);
  return std::make_unique<CudaTransfer>(gpu, line.stream, [&] {
    const Library& cu = *gpu.cu;
    const CUresult copied = stored.empty()
                                ? CUDA_SUCCESS
                                : cu.cuMemcpyHtoDAsync(buffer, stored.data(), stored.size(), line.stream);
    if (copied != CUDA_SUCCESS) return copied;
    return cu.cuLaunchKernel(kernel_, chunks.size(), 1, 1, kLanes, 1, 1, 0, line.stream, arguments.data(),
                             nullptr);
  });
}

}  // namespace keg::device::cuda
