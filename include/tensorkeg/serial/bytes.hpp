#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tensorkeg/toolchain.hpp"

// A store through a byte pointer may alias anything, so a cursor stays in registers only while every call
// that takes it is inlined.
#ifdef __OPTIMIZE__
#define KEG_INLINE __attribute__((always_inline))
#else
#define KEG_INLINE
#endif

// g++ 12 loses [[likely]] when it inlines.
#define KEG_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), true)

namespace keg::serial {

/// Copies the first and the last N bytes of `size`, which is N to 2N.
template <std::size_t N>
KEG_INLINE inline void copy_ends(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::memcpy(to, from, N);
  std::memcpy(to + size - N, from + size - N, N);
}

/// memcpy, with no call for short runs. The pointers may be null if `size` is 0.
KEG_INLINE inline void copy_bytes(void* target, const void* source, std::size_t size) noexcept {
  auto* to = static_cast<std::byte*>(target);
  const auto* from = static_cast<const std::byte*>(source);
  // Hides the objects' sizes, or g++ warns of overruns in the branches that are not taken for them.
  asm("" : "+r"(to), "+r"(from));
  if (size >= 16) {
    if (size <= 32) return copy_ends<16>(to, from, size);
    if (KEG_LIKELY(size <= 64)) return copy_ends<32>(to, from, size);
    std::memcpy(to, from, size);
  } else if (KEG_LIKELY(size >= 8)) {
    copy_ends<8>(to, from, size);
  } else if (size >= 4) {
    copy_ends<4>(to, from, size);
  } else if (size != 0) {
    copy_ends<1>(to, from, size);
    to[size / 2] = from[size / 2];
  }
}

using Chars8 = char __attribute__((vector_size(8)));
using Chars16 = char __attribute__((vector_size(16)));

/// The position of the first zero byte, or `size` if there is none.
KEG_INLINE inline std::size_t find_zero_byte(const void* data, std::size_t size) noexcept {
  const auto* at = static_cast<const char*>(data);
  asm("" : "+r"(at));
#ifdef __SSE2__
  if (KEG_LIKELY(size >= 32)) {
    Chars16 first;
    Chars16 second;
    std::memcpy(&first, at, 16);
    std::memcpy(&second, at + 16, 16);
    const auto zeros = static_cast<unsigned>(__builtin_ia32_pmovmskb128(Chars16(first == Chars16{}))) |
                       static_cast<unsigned>(__builtin_ia32_pmovmskb128(Chars16(second == Chars16{}))) << 16;
    if (KEG_LIKELY(zeros != 0)) return static_cast<unsigned>(__builtin_ctz(zeros));
  }
#endif
  const void* found = size == 0 ? nullptr : std::memchr(at, 0, size);
  return found == nullptr ? size : static_cast<std::size_t>(static_cast<const char*>(found) - at);
}

/// Like `copy_ends`, and tells whether one of the bytes is 0.
template <class Block, std::size_t N = sizeof(Block)>
KEG_INLINE inline bool copy_ends_finding_zero(char* to, const char* from, std::size_t size) noexcept {
  Block first;
  Block last;
  std::memcpy(&first, from, N);
  std::memcpy(&last, from + size - N, N);
  std::memcpy(to, &first, N);
  std::memcpy(to + size - N, &last, N);
  const auto zeros = (first == Block{}) | (last == Block{});
  std::uint64_t words[2] = {};
  std::memcpy(words, &zeros, N);
  return (words[0] | words[1]) != 0;
}

/// Copies text, and tells whether it holds a zero byte.
KEG_INLINE inline bool copy_finding_zero(void* target, std::string_view text) noexcept {
  auto* to = static_cast<char*>(target);
  const char* from = text.data();
  const std::size_t size = text.size();
  asm("" : "+r"(to), "+r"(from));
  if (KEG_LIKELY(size - 8 <= 24)) {
    return size >= 16 ? copy_ends_finding_zero<Chars16>(to, from, size)
                      : copy_ends_finding_zero<Chars8>(to, from, size);
  }
  if (size > 32) return std::memchr(std::memcpy(to, from, size), 0, size) != nullptr;
  bool found = false;
  for (std::size_t i = 0; i < size; ++i) found |= (to[i] = from[i]) == 0;
  return found;
}

constexpr bool is_character(char32_t c) noexcept { return c < 0xd800 || (c > 0xdfff && c <= 0x10ffff); }

constexpr std::size_t utf8_size(char32_t c) noexcept {
  return c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
}

/// The length of the character that starts with this byte, if one does.
constexpr std::size_t utf8_size_from(char first) noexcept {
  const auto byte = static_cast<unsigned char>(first);
  return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

/// Reads the `utf8_size_from(at[0])` bytes at `at`. False if they are not the shortest form of a character.
constexpr bool from_utf8(const char* at, char32_t& c) noexcept {
  const std::size_t size = utf8_size_from(at[0]);
  c = static_cast<unsigned char>(at[0]);
  if (size == 1) return c < 0x80;
  c &= 0xffU >> size;
  for (std::size_t i = 1; i < size; ++i) {
    if ((at[i] & 0xc0) != 0x80) return false;
    c = c << 6 | (at[i] & 0x3f);
  }
  return is_character(c) && utf8_size(c) == size;
}

/// Writes `utf8_size(c)` bytes.
constexpr void to_utf8(char32_t c, char* at) noexcept {
  const std::size_t size = utf8_size(c);
  for (std::size_t i = size - 1; i > 0; --i, c >>= 6) at[i] = static_cast<char>(0x80 | (c & 0x3f));
  at[0] = static_cast<char>(size == 1 ? c : 0xff00U >> size | c);
}

inline bool is_valid_utf8(std::string_view text) noexcept {
  if (text.size() >= 8) {
    std::uint64_t all = 0;
    std::memcpy(&all, text.data() + text.size() - 8, 8);
    for (std::uint64_t word = 0, i = 0; i + 8 < text.size(); i += 8, all |= word)
      std::memcpy(&word, &text[i], 8);
    if ((all & 0x8080808080808080) == 0) return true;
  }
  for (char32_t c = 0; !text.empty(); text.remove_prefix(utf8_size(c))) {
    if (utf8_size_from(text[0]) > text.size() || !from_utf8(&text.front(), c)) return false;
  }
  return true;
}

}  // namespace keg::serial
