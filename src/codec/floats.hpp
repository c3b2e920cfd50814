#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "codec/kernels/kernels.hpp"

// The float codec, which also codes the XOR of a chunk with its base. docs/format-codecs.md gives the bits.
namespace keg::codec {

/// Codes `chunk`, whose size is a multiple of the layout's width, XORed with `base` unless that is empty.
/// Returns the stored size, or nothing if it does not fit in `out`.
std::optional<std::size_t> float_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                        std::span<const std::byte> base, Layout layout,
                                        std::span<std::byte> out);

/// Whether `stored` codes exactly as many bytes as `chunk` has. They replace those, or with `is_delta` are
/// XORed into them.
[[nodiscard]] bool float_decode(const Kernels& kernels, std::span<const std::byte> stored, bool is_delta,
                                std::span<std::byte> chunk);

/// A size that the code of the XOR with a base cannot be below, found in a fraction of the time. `bits` has
/// one for each change. It is 0 unless few values have changed.
std::size_t least_xor_bytes(const Changed& changed, const Byte* values, const Byte* bits);

}  // namespace keg::codec
