#include "device/lane_decoder.hpp"

using keg::device::CodedChunk;

// A block for each chunk. `chunks` is pinned host memory, so its results need no copy.
extern "C" __global__ void __launch_bounds__(keg::device::kLanes)
    keg_decode(CodedChunk* chunks, const std::byte* buffer) {
  __shared__ alignas(CodedChunk) std::byte room[sizeof(CodedChunk)];
  CodedChunk& chunk = *reinterpret_cast<CodedChunk*>(room);
  if (threadIdx.x == 0) chunk = chunks[blockIdx.x];
  __syncthreads();
  const bool is_done = keg::device::lanes::decode(chunk, buffer);
  if (threadIdx.x == 0) chunks[blockIdx.x].is_done = is_done;
}
