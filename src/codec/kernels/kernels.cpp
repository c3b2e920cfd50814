#include "codec/kernels/kernels.hpp"

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "core/once.hpp"
#include "tensorkeg/error.hpp"

namespace keg::codec {
namespace {

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> usable = {&kScalarKernels};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
      __builtin_cpu_supports("popcnt")) {
    usable.push_back(&kAvx2Kernels);
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512vbmi2")) {
      usable.push_back(&kAvx512Kernels);
    }
  }
#elif defined(__aarch64__)
  usable.push_back(&kNeonKernels);
#endif
  return usable;
}

const Kernels& choose() {
  const char* forced = std::getenv("TENSORKEG_KERNEL");
  if (forced == nullptr || *forced == '\0') return *usable_kernels().back();
  std::string names;
  for (const Kernels* kernels : usable_kernels()) {
    if (std::string_view(forced) == kernels->name) return *kernels;
    names.append(names.empty() ? "" : ", ").append(kernels->name);
  }
  throw Error(Code::kInvalidArgument, "TENSORKEG_KERNEL must name a kernel that this CPU runs: " + names);
}

}  // namespace

std::span<const Kernels* const> usable_kernels() {
  return once([] { return detect(); });
}

const Kernels& chosen_kernels() {
  return *once([] { return &choose(); });
}

}  // namespace keg::codec
