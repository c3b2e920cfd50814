#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

// cuda.h defines many names as macros for versioned symbols, such as cuMemAlloc_v2. Expanding the name first
// gives the symbol that goes with the declaration.
#define KEG_CUDA_SYMBOL(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declaration's name
#define KEG_CUDA_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(KEG_CUDA_SYMBOL(name)))
// NOLINTEND(bugprone-macro-parentheses)

namespace keg::device::cuda {

/// The functions of libcuda.so.1, found at run time so that a machine without it can run the same build. It
/// is never unloaded.
class Library {
  void* handle_;

 public:
  /// Throws an Error if the library, or a function of it, is missing.
  Library();

  KEG_CUDA_FUNCTION(cuCtxPopCurrent);
  KEG_CUDA_FUNCTION(cuCtxPushCurrent);
  KEG_CUDA_FUNCTION(cuDeviceGet);
  KEG_CUDA_FUNCTION(cuDeviceGetAttribute);
  KEG_CUDA_FUNCTION(cuDeviceGetCount);
  KEG_CUDA_FUNCTION(cuDevicePrimaryCtxRetain);
  KEG_CUDA_FUNCTION(cuEventCreate);
  KEG_CUDA_FUNCTION(cuEventDestroy);
  KEG_CUDA_FUNCTION(cuEventRecord);
  KEG_CUDA_FUNCTION(cuEventSynchronize);
  KEG_CUDA_FUNCTION(cuGetErrorString);
  KEG_CUDA_FUNCTION(cuInit);
  KEG_CUDA_FUNCTION(cuMemAlloc);
  KEG_CUDA_FUNCTION(cuMemFree);
  KEG_CUDA_FUNCTION(cuMemFreeHost);
  KEG_CUDA_FUNCTION(cuMemHostAlloc);
  KEG_CUDA_FUNCTION(cuMemcpy2DAsync);
  KEG_CUDA_FUNCTION(cuMemcpyDtoHAsync);
  KEG_CUDA_FUNCTION(cuMemcpyHtoDAsync);
  KEG_CUDA_FUNCTION(cuPointerGetAttributes);
  KEG_CUDA_FUNCTION(cuStreamGetCtx);
  KEG_CUDA_FUNCTION(cuStreamIsCapturing);
  KEG_CUDA_FUNCTION(cuStreamSynchronize);

  /// "out of memory (CUDA error 2)"
  [[nodiscard]] std::string describe(CUresult result) const;

 protected:
  [[nodiscard]] void* find(const char* symbol) const;
};

}  // namespace keg::device::cuda
