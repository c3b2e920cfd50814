#pragma once

#include <cstdint>

// Code that a team of lanes runs together. Under nvcc the lanes are the threads of one block. Elsewhere they
// take turns on one thread, so that a machine with no GPU can test and fuzz the same source.
//
// What stands outside `each_lane` must come out the same for all lanes, since each of them runs it on a GPU.
namespace keg::device {

inline constexpr std::uint32_t kLanes = 1024;

#ifdef __CUDACC__
#define KEG_LANES __device__

template <class T>
struct PerLane {
  KEG_LANES T& operator[](std::uint32_t /*lane*/) { return own; }
  KEG_LANES const T& operator[](std::uint32_t /*lane*/) const { return own; }
  T own;
};

template <class Work>
KEG_LANES void each_lane(const Work& work) {
  work(threadIdx.x);
}

KEG_LANES inline std::uint32_t count_ones(std::uint32_t bits) { return __popc(bits); }

template <class Join>
KEG_LANES std::uint32_t scan(PerLane<std::uint32_t>& numbers, const Join& join) {
  constexpr std::uint32_t kWarp = 32;
  static_assert(kLanes == kWarp * kWarp);
  __shared__ std::uint32_t totals[kWarp];
  const std::uint32_t place = threadIdx.x % kWarp;
  const std::uint32_t warp = threadIdx.x / kWarp;
  const auto through_own = [&](std::uint32_t number) {
    for (std::uint32_t step = 1; step < kWarp; step *= 2) {
      const std::uint32_t earlier = __shfl_up_sync(~0U, number, step);
      if (place >= step) number = join(earlier, number);
    }
    return number;
  };
  const std::uint32_t in_warp = through_own(numbers.own);
  __syncthreads();  // the last scan's totals may still be being read
  if (place == kWarp - 1) totals[warp] = in_warp;
  __syncthreads();
  const std::uint32_t warps = through_own(totals[place]);
  const std::uint32_t earlier_warps = __shfl_sync(~0U, warps, warp - 1);
  const std::uint32_t earlier_lanes = __shfl_up_sync(~0U, in_warp, 1);
  numbers.own = join(warp != 0 ? earlier_warps : 0, place != 0 ? earlier_lanes : 0);
  return __shfl_sync(~0U, warps, kWarp - 1);
}

#else
#define KEG_LANES

/// A variable of which each lane has its own, and sees no other's.
template <class T>
struct PerLane {
  T& operator[](std::uint32_t lane) { return all[lane]; }
  const T& operator[](std::uint32_t lane) const { return all[lane]; }
  T all[kLanes];
};

template <class Work>
void each_lane(const Work& work) {
  for (std::uint32_t lane = 0; lane < kLanes; ++lane) work(lane);
}

inline std::uint32_t count_ones(std::uint32_t bits) { return __builtin_popcount(bits); }

/// Replaces each lane's number with the `join` of those before it, starting from 0, and returns that of all.
/// What any lane wrote to memory before it comes before what any lane writes after it.
template <class Join>
std::uint32_t scan(PerLane<std::uint32_t>& numbers, const Join& join) {
  std::uint32_t total = 0;
  for (std::uint32_t& number : numbers.all) {
    const std::uint32_t next = join(total, number);
    number = total;
    total = next;
  }
  return total;
}

#endif

KEG_LANES inline std::uint32_t sum_before(PerLane<std::uint32_t>& numbers) {
  return scan(numbers, [](std::uint32_t a, std::uint32_t b) { return a + b; });
}

}  // namespace keg::device
