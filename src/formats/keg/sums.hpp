#pragma once

#include "codec/checksum.hpp"
#include "core/bytes.hpp"

// CRC32C for small messages, in which a call of ISA-L or memcpy costs as much as the work that it does.
namespace keg::formats::native {

/// The same as `codec::crc32c`, for bytes that are usually few.
[[gnu::always_inline]] inline std::uint32_t short_crc(std::span<const std::byte> bytes,
                                                      std::uint32_t before = 0) {
#ifdef __x86_64__
  constexpr std::size_t kLongest = 192;
  if (bytes.size() <= kLongest && __builtin_cpu_supports("sse4.2")) [[likely]] {
    // Volatile, so that none is moved above the test.
    std::uint64_t crc = ~before;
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
  return codec::crc32c(bytes, before);
}

inline constexpr std::size_t kLongestShortCopy = 128;

[[gnu::always_inline]] inline void copy_short(std::byte* to, std::span<const std::byte> from) {
  const std::size_t size = from.size();
  if (size < 8 || size > kLongestShortCopy) return static_cast<void>(std::memcpy(to, from.data(), size));
  for (std::size_t at = 0; at + 8 < size; at += 8)
    store_number(to + at, load_number<std::uint64_t>(&from[at]));
  store_number(to + size - 8, load_number<std::uint64_t>(&from[size - 8]));
}

std::uint32_t long_copy_and_sum(std::byte* to, std::span<const std::byte> from);

/// Copies bytes, of which there are some, and returns their CRC. With AVX-512 it reads each once.
[[gnu::always_inline]] inline std::uint32_t copy_and_sum(std::byte* to, std::span<const std::byte> from) {
  if (from.size() > kLongestShortCopy) return long_copy_and_sum(to, from);
  copy_short(to, from);
  return short_crc(from);
}

}  // namespace keg::formats::native
