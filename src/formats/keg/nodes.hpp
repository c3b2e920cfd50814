#pragma once

#include <cstdint>

#include "core/text.hpp"
#include "formats/keg/sums.hpp"
#include "tensorkeg/direct/index.hpp"

// What the index's encoder and decoder share. docs/format.md is its specification.
namespace keg::formats::native {

using direct::from_zigzag;
using direct::kLargestWithoutTable;
using direct::Tag;
using direct::to_zigzag;

enum class Storing : std::uint8_t { kPlain, kCoded, kDelta };

/// A tensor's attributes: the defaults, a set that follows, or (from 2 up) the offset of an earlier set.
inline constexpr std::uint64_t kDefaultAttributes = 0;
inline constexpr std::uint64_t kNewAttributes = 1;

/// Stands for an integer where a string key's doubled length would be.
inline constexpr std::uint64_t kIntKey = 1;

/// An entry of a map's table. They are sorted as numbers.
inline std::uint64_t table_entry(std::string_view key, std::uint32_t offset) {
  return std::uint64_t{short_crc(as_bytes(key))} << 32 | offset;
}
inline std::uint64_t table_entry(const Key& key, std::uint32_t offset) {
  const std::int64_t number = key.number();
  return table_entry(key.is_int() ? as_text(std::as_bytes(std::span(&number, 1))) : key.text(), offset);
}

}  // namespace keg::formats::native
