#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "device/cuda/gpu.hpp"

namespace keg::device::cuda {

/// What one device needs to decode: the kernel, and streams that each have a buffer for stored bytes. They
/// are made on first use, and kept for the life of the process.
class Decoder {
 public:
  /// False if the build has no kernel, the driver cannot run it, or the device had no room for it.
  bool is_ready(const Gpu& gpu);
  std::unique_ptr<Transfer> start(const Gpu& gpu, std::span<const std::byte> stored,
                                  std::span<CodedChunk> chunks);

 private:
  // One buffer's kernel keeps a tenth of a large GPU busy, and takes longer than its copy.
  static constexpr std::size_t kStreams = 16;

  // Stream order keeps a copy into the buffer behind the kernel that still reads it.
  struct Line {
    std::mutex mutex;
    CUstream stream = nullptr;
  };

  CUresult set_up(const Library& cu);

  std::once_flag once_;
  CUfunction kernel_ = nullptr;
  CUdeviceptr buffers_ = 0;
  std::array<Line, kStreams> lines_;
  std::atomic<std::size_t> next_line_{0};
};

}  // namespace keg::device::cuda
