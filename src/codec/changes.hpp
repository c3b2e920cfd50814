#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "codec/kernels/kernels.hpp"

// The two codes that list a chunk's changed values. docs/format-codecs.md gives the bits. As with the float
// code, encoding gives nothing if the result does not fit in `out`, and decoding is safe on any bytes.
namespace keg::codec {

/// Stores each changed float as a step from its base, in the context of that one's exponent. `width` is 1, 2
/// or 4. `least_xor` gets what `least_xor_bytes` gives.
std::optional<std::size_t> steps_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                        std::span<const std::byte> base, int width, int exponent_bits,
                                        std::span<std::byte> out, std::size_t* least_xor = nullptr);
/// Changes `chunk`, which holds the base. Whether the input is valid depends only on its size, and with
/// `only_check` nothing else is done.
[[nodiscard]] bool steps_decode(const Kernels& kernels, std::span<const std::byte> stored,
                                std::span<std::byte> chunk, bool only_check = false);

/// Stores the changed values themselves. It also gives nothing if nearly all have changed.
std::optional<std::size_t> overwrite_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                            std::span<const std::byte> base, Layout layout,
                                            std::span<std::byte> out);
/// Writes those values into `chunk`, whatever it holds. Unless `touched` is null, their bytes in it, which is
/// as large, become 0xff.
[[nodiscard]] bool overwrite_decode(const Kernels& kernels, std::span<const std::byte> stored,
                                    std::span<std::byte> chunk, std::byte* touched = nullptr);

}  // namespace keg::codec
