#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensorkeg/serial/tensor.hpp"

#pragma GCC visibility push(default)
/// What a peer of ToRSh needs beside `encode`, `encoded_size` and `decode` with `wire::Oxicode`, which serve
/// its messages and its SerializableTensor. The calls share no state, and throw Error.
namespace keg::torsh {

/// The longest message that ToRSh's receivers accept.
inline constexpr std::uint32_t kMaxMessageBytes = 100 << 20;

/// Decodes a SerializableTensor into new memory. Throws kMismatch unless it has this dtype and shape. An
/// element type that has no DType, such as QInt8, is `DType::opaque` of its size.
[[nodiscard]] Tensor decode_tensor(std::span<const std::byte> bytes, DType dtype, const Shape& shape);

/// One gzip member.
[[nodiscard]] std::vector<std::byte> compress(std::span<const std::byte> bytes);
/// Throws kLimit as soon as the output passes `max_bytes`.
[[nodiscard]] std::vector<std::byte> decompress(std::span<const std::byte> gzip,
                                                std::uint64_t max_bytes = kMaxMessageBytes);

/// The message after its length, a big-endian u32. Throws kLimit if it is longer than `max_bytes`.
[[nodiscard]] std::vector<std::byte> frame(std::span<const std::byte> message,
                                           std::uint32_t max_bytes = kMaxMessageBytes);
/// Returns a view of the first message in `received`, and moves `received` past it. If it has not all
/// arrived, returns nothing and moves nothing. Throws kLimit as soon as a length above `max_bytes` has
/// arrived.
[[nodiscard]] std::optional<std::span<const std::byte>> take_frame(
    std::span<const std::byte>& received, std::uint32_t max_bytes = kMaxMessageBytes);

}  // namespace keg::torsh
#pragma GCC visibility pop
