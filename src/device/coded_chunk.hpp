#pragma once

#include <cstddef>
#include <cstdint>

namespace keg::device {

/// A chunk in the float code, for a device to check and decode.
struct CodedChunk {
  std::byte* to = nullptr;  ///< On the device.
  std::uint32_t size = 0;   ///< When decoded.
  std::uint32_t at = 0;     ///< Of the stored bytes in their buffer: a multiple of 16.
  std::uint32_t stored_size = 0;
  std::uint32_t crc = 0;
  bool verify = true;
  /// Set by the device, once `to` has the values. If the checksum fails, nothing is written there.
  bool is_done = false;
};

}  // namespace keg::device
