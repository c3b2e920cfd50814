#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace keg::codec {

/// Writes `bytes` as one zstd frame and returns its size, or nothing if it does not fit in `out`.
std::optional<std::size_t> zstd_encode(std::span<const std::byte> bytes, int level, std::span<std::byte> out);

/// Whether `stored` is one zstd frame that fills exactly `bytes`.
[[nodiscard]] bool zstd_decode(std::span<const std::byte> stored, std::span<std::byte> bytes);

}  // namespace keg::codec
