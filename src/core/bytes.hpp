#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Little-endian numbers at any alignment, and arithmetic on sizes.
namespace keg {

template <class T>
T load_number(const void* at) {
  T number;
  std::memcpy(&number, at, sizeof number);
  return number;
}

template <class T>
void store_number(void* at, T number) {
  std::memcpy(at, &number, sizeof number);
}

constexpr std::uint64_t divide_up(std::uint64_t size, std::uint64_t unit) {
  return size / unit + (size % unit != 0 ? 1 : 0);
}

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) {
  return divide_up(size, unit) * unit;
}

/// Whether `size` bytes from `offset` end at or before `limit`, with no overflow.
constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

}  // namespace keg
