#include "io/cores.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/sysinfo.h>

#include <cstdlib>
#include <optional>
#include <vector>

namespace keg::io {
namespace {

template <class Function>
Function* of_openmp(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
}

// All of OpenMP's places, if this thread is pinned to one of them. Any other pinning is the user's own.
std::optional<cpu_set_t> cores_before_pinning() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (!is_set("OMP_PROC_BIND") && !is_set("OMP_PLACES") && !is_set("GOMP_CPU_AFFINITY")) return {};
  auto* count_places = of_openmp<int()>("omp_get_num_places");
  auto* count_cores = of_openmp<int(int)>("omp_get_place_num_procs");
  auto* list_cores = of_openmp<void(int, int*)>("omp_get_place_proc_ids");
  cpu_set_t own;
  if (count_places == nullptr || count_cores == nullptr || list_cores == nullptr ||
      ::sched_getaffinity(0, sizeof own, &own) != 0) {
    return {};
  }
  cpu_set_t all{};
  bool is_pinned = false;
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> cores(count_cores(place));
    list_cores(place, cores.data());
    cpu_set_t one{};
    for (const int core : cores) CPU_SET(core, &one);
    is_pinned = is_pinned || CPU_EQUAL(&one, &own);
    CPU_OR(&all, &all, &one);
  }
  return is_pinned ? std::optional(all) : std::nullopt;
}

}  // namespace

int core_count() {
  if (const std::optional<cpu_set_t> all = cores_before_pinning()) return CPU_COUNT(&*all);
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : get_nprocs();
}

void unpin(pthread_t thread) {
  if (const std::optional<cpu_set_t> all = cores_before_pinning())
    ::pthread_setaffinity_np(thread, sizeof *all, &*all);
}

}  // namespace keg::io
