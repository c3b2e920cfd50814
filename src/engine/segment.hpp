#pragma once

#include <cstddef>
#include <cstdint>

#include "core/strided.hpp"
#include "device/ring.hpp"
#include "engine/blob.hpp"
#include "io/memory.hpp"

namespace keg::engine {

/// What one read wants from one chunk of a blob, or from as much of a tensor in memory.
struct Segment {
  const Tensor* tensor = nullptr;  ///< Null if the bytes are only checked.
  const Runs* runs = nullptr;      ///< Null if the tensor is dense.
  std::uint64_t position = 0;      ///< In the tensor's dense form.
  std::byte* to = nullptr;
  const Tensor* onto = nullptr;  ///< If set, the bytes go to this tensor on a device, and not to `to`.
  std::uint32_t size = 0;

  /// The decoded bytes that are needed for it, counted in the blob.
  std::uint32_t length = 0;
  std::uint64_t begin = 0;
  const Blob* blob = nullptr;  ///< Null for a tensor in memory.

  /// Where those are stored.
  std::uint64_t stored_offset = 0;
  std::uint32_t stored_size = 0;
  const Chunk* chunk = nullptr;  ///< Null for plain bytes that need no check of their own.

  std::uint32_t* crc32 = nullptr;  ///< The sum of shares that makes the blob's CRC-32.

  /// Whether all its decoded bytes are wanted, in their order.
  [[nodiscard]] bool is_direct() const { return to != nullptr && runs == nullptr && size == length; }
  [[nodiscard]] std::uint64_t stored_end() const { return stored_offset + stored_size; }
};

/// One thread's buffers.
struct Scratch {
  io::Buffer fetched;
  io::Buffer stored;
  io::Buffer decoded;
  /// Made when a device is first met.
  std::unique_ptr<device::Ring> uploads;
  std::unique_ptr<device::Ring> downloads;

  /// Segments from and to devices have been delivered only when this returns.
  void finish() const {
    if (uploads) uploads->finish();
    if (downloads) downloads->finish();
  }
};

/// Checks, decodes and delivers a segment while its bytes are in the cache. It reads them too, if `stored`
/// is null.
void run_segment(const Segment& segment, const std::byte* stored, bool verify, Scratch& scratch);

}  // namespace keg::engine
