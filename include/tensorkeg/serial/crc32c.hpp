#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "tensorkeg/toolchain.hpp"

/// Castagnoli's CRC, for code that links no library. The kernels take and return the register, which is the
/// CRC with its bits inverted.
namespace keg::serial {

/// Multiplies by x to the power `times`, modulo the polynomial. The highest bit is x to the power 0.
constexpr std::uint32_t crc_shifted(std::uint32_t crc, std::size_t times) {
  for (; times != 0; --times) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
  return crc;
}

/// A template, so that only a program that uses the table works it out.
template <std::size_t N>
inline constexpr auto kCrcTable = [] {
  std::array<std::uint32_t, N> table{};
  for (std::uint32_t i = 0; i < N; ++i) table[i] = crc_shifted(i, 8);
  return table;
}();

template <std::size_t N = 256>
std::uint32_t crc_by_table(std::uint32_t crc, const std::byte* at, std::size_t size) noexcept {
  for (; size != 0; --size, ++at)
    crc = crc >> 8 ^ kCrcTable<N>[(crc ^ static_cast<std::uint32_t>(*at)) & 0xff];
  return crc;
}

// The instructions are written out, since their intrinsics need a compiler flag or a large header.
#if defined(__x86_64__)

inline bool has_crc_instructions() noexcept {
  __builtin_cpu_init();  // A static initialiser may get here before the runtime's own.
  return __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul");
}

inline std::uint64_t crc_of_word(std::uint64_t crc, std::uint64_t word) noexcept {
  asm("crc32q %1, %0" : "+r"(crc) : "r"(word));
  return crc;
}

inline std::uint64_t crc_product(std::uint64_t a, std::uint64_t b) noexcept {
  asm("movq %0, %%xmm0; movq %1, %%xmm1; pclmulqdq $0, %%xmm1, %%xmm0; movq %%xmm0, %0"
      : "+r"(a)
      : "r"(b)
      : "xmm0", "xmm1");
  return a;
}

#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)

inline bool has_crc_instructions() noexcept { return true; }

inline std::uint64_t crc_of_word(std::uint64_t crc, std::uint64_t word) noexcept {
  asm("crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}

#else

inline bool has_crc_instructions() noexcept { return false; }
inline std::uint64_t crc_of_word(std::uint64_t crc, std::uint64_t word) noexcept {
  return crc_by_table(static_cast<std::uint32_t>(crc), reinterpret_cast<const std::byte*>(&word),
                      sizeof word);
}

#endif

/// Three runs of this many bytes are summed at once, since each instruction takes three cycles.
inline constexpr std::size_t kCrcLane = 256;

[[gnu::noinline]] inline std::uint32_t crc_by_words(std::uint32_t start, const std::byte* at,
                                                    std::size_t size) noexcept {
  const auto word = [&at](std::size_t offset) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, at + offset, sizeof bits);
    return bits;
  };
  std::uint64_t crc = start;
#if defined(__x86_64__)
  // Summing a product shifts it by 33 more bits.
  constexpr std::uint32_t kPastOne = crc_shifted(1U << 31, 8 * kCrcLane - 33);
  constexpr std::uint32_t kPastTwo = crc_shifted(kPastOne, 8 * kCrcLane);
  for (; size >= 3 * kCrcLane; size -= 3 * kCrcLane, at += 3 * kCrcLane) {
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (std::size_t i = 0; i < kCrcLane; i += 8) {
      crc = crc_of_word(crc, word(i));
      second = crc_of_word(second, word(i + kCrcLane));
      third = crc_of_word(third, word(i + 2 * kCrcLane));
    }
    crc = third ^ crc_of_word(0, crc_product(crc, kPastTwo) ^ crc_product(second, kPastOne));
  }
#endif
  for (; size >= 8; size -= 8, at += 8) crc = crc_of_word(crc, word(0));
  return crc_by_table(static_cast<std::uint32_t>(crc), at, size);
}

/// `before` is the result for the bytes that come before these.
inline std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0) noexcept {
  static const bool kHasInstructions = has_crc_instructions();
  return ~(kHasInstructions ? crc_by_words(~before, bytes.data(), bytes.size())
                            : crc_by_table(~before, bytes.data(), bytes.size()));
}

}  // namespace keg::serial
