#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/tree.hpp"
#include "formats/gguf/types.hpp"
#include "tensorkeg/options.hpp"

// Encodes the key-value pairs of a header.
namespace keg::formats::gguf {

/// Appends the low `size` bytes, little-endian.
void append_number(std::string& out, std::uint64_t bits, std::size_t size);
void append_text(std::string& out, std::string_view text);

/// Whether the metadata has this key, with the value true.
bool is_set(const WriteOptions& options, std::string_view key);

/// How to name a fault of strict.hpp. Empty if there is none, or the metadata allows it.
std::string strict_objection(const WriteOptions& options, std::string_view fault);

struct EncodedMetadata {
  std::string bytes;
  std::uint64_t pairs = 0;
  std::uint32_t alignment = kDefaultAlignment;
};

/// What GGUF cannot hold goes through `refuse_or_drop`. `limits` counts the values as the reader will.
EncodedMetadata encode_metadata(const WriteOptions& options, TreeLimits& limits);

}  // namespace keg::formats::gguf
