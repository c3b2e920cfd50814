#include "device/cuda/library.hpp"

#include <dlfcn.h>

#include "core/text.hpp"

namespace keg::device::cuda {
namespace {

void* load() {
  void* handle = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(Code::kUnsupported, "NVIDIA's driver cannot be loaded ({})", printable(::dlerror()));
  }
  return handle;
}

}  // namespace

Library::Library() : handle_(load()) {}

void* Library::find(const char* symbol) const {
  void* function = ::dlsym(handle_, symbol);
  if (function == nullptr) fail(Code::kUnsupported, "NVIDIA's driver is too old: it lacks {}", symbol);
  return function;
}

std::string Library::describe(CUresult result) const {
  const char* text = nullptr;
  if (cuGetErrorString(result, &text) != CUDA_SUCCESS) text = "unknown error";
  return fmt::format("{} (CUDA error {})", text, static_cast<int>(result));
}

}  // namespace keg::device::cuda
