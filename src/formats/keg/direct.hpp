#pragma once

#include <algorithm>

#include "core/sizes.hpp"
#include "engine/blob.hpp"
#include "formats/keg/framing.hpp"
#include "formats/keg/nodes.hpp"
#include "tensorkeg/direct/index.hpp"
#include "tensorkeg/limits.hpp"

// What the two cursors of the short way share.
namespace keg::direct {

using formats::native::copy_and_sum;
using formats::native::kFrontBytes;
using formats::native::short_crc;

static_assert(kLargestIndex == formats::native::kIndexPageBytes, "the index has one checksum");
static_assert(kLargestData <= engine::kChunkBytes, "so has each tensor");

inline std::uint64_t largest_message() {
  return std::min<std::uint64_t>(sizes().whole_message, kLargestData);
}

/// Whether no such message can pass them.
inline bool are_ample(const Limits& limits) {
  return limits.max_depth >= kDeepest && limits.max_entries >= kLargestIndex &&
         limits.max_header_bytes >= kLargestIndex;
}

/// Whether writing to `message` could change these bytes, as when they are a view of what it held before.
inline bool lies_in(std::span<const std::byte> bytes, const Bytes& message) {
  return std::less()(bytes.data(), message.data() + message.capacity()) &&
         std::less()(message.data(), bytes.data() + bytes.size());
}

/// What follows the framework and the flags in a set of attributes that has nothing else: the CPU, no
/// spelling and no metadata.
inline constexpr std::uint32_t kRestOfSet = 2;

}  // namespace keg::direct
