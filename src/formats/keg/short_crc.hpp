#pragma once

#include "codec/checksum.hpp"
#include "core/bytes.hpp"

namespace keg::formats::native {

/// The same as `codec::crc32c`, for bytes that are usually few. A small message has ten such checksums, and
/// ISA-L takes as long over 12 bytes as over 400.
[[gnu::always_inline]] inline std::uint32_t short_crc(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  constexpr std::size_t kLongest = 192;
  if (bytes.size() <= kLongest && __builtin_cpu_supports("sse4.2")) [[likely]] {
    // Volatile, so that none is moved above the test.
    std::uint64_t crc = UINT32_MAX;
    const std::byte* at = bytes.data();
#pragma GCC unroll 4
    for (std::size_t i = 0; i < bytes.size() / 8; ++i, at += 8)
      asm volatile("crc32q %1, %0" : "+r"(crc) : "r"(load_number<std::uint64_t>(at)));
    if ((bytes.size() & 4) != 0) {
      asm volatile("crc32l %1, %k0" : "+r"(crc) : "r"(load_number<std::uint32_t>(at)));
      at += 4;
    }
    for (std::size_t i = 0; i < bytes.size() % 4; ++i)
      asm volatile("crc32b %1, %k0" : "+r"(crc) : "r"(at[i]));
    return ~static_cast<std::uint32_t>(crc);
  }
#endif
  return codec::crc32c(bytes);
}

}  // namespace keg::formats::native
