#pragma once

#include <cstdint>

#include "core/text.hpp"
#include "formats/keg/short_crc.hpp"
#include "tensorkeg/path.hpp"

// What the index's encoder and decoder share. docs/format.md is its specification.
namespace keg::formats::native {

enum class Tag : std::uint8_t {
  kNull,
  kFalse,
  kTrue,
  kInt,
  kBigInt,
  kFloat,
  kString,
  kBytes,
  kTensor,
  kTied,
  kList,
  kTuple,
  kMap,
  kRecord,
};

enum class Storing : std::uint8_t { kPlain, kCoded, kDelta };

/// A tensor's attributes: the defaults, a set that follows, or (from 2 up) the offset of an earlier set.
inline constexpr std::uint64_t kDefaultAttributes = 0;
inline constexpr std::uint64_t kNewAttributes = 1;

/// Stands for an integer where a string key's doubled length would be.
inline constexpr std::uint64_t kIntKey = 1;

/// Larger containers have a table for finding one child.
inline constexpr std::uint64_t kLargestWithoutTable = 16;

/// An entry of a map's table. They are sorted as numbers.
inline std::uint64_t table_entry(std::string_view key, std::uint32_t offset) {
  return std::uint64_t{short_crc(as_bytes(key))} << 32 | offset;
}
inline std::uint64_t table_entry(const Key& key, std::uint32_t offset) {
  const std::int64_t number = key.number();
  return table_entry(key.is_int() ? as_text(std::as_bytes(std::span(&number, 1))) : key.text(), offset);
}

constexpr std::uint64_t to_zigzag(std::int64_t number) {
  return static_cast<std::uint64_t>(number) << 1 ^ number >> 63;
}
constexpr std::int64_t from_zigzag(std::uint64_t number) {
  return static_cast<std::int64_t>(number >> 1 ^ (0 - (number & 1)));
}

}  // namespace keg::formats::native
