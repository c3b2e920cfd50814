#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tensorkeg/dtype.hpp"
#include "tensorkeg/options.hpp"

// Pure functions between a chunk of tensor bytes and its stored form. Any thread may call them.
namespace keg::codec {

/// The largest chunk, and the size of every chunk of a tensor but its last.
inline constexpr std::size_t kChunkBytes = std::size_t{256} << 10;

/// How a chunk is stored. The numbers are in .keg files, so they never change.
enum class Id : std::uint8_t {
  kRaw = 0,
  kZstd = 1,
  kFloat = 2,
  kSame = 16,       ///< No stored bytes: the chunk equals its base.
  kXor = 17,        ///< The float codec, over the XOR of the chunk and its base.
  kSteps = 18,      ///< The changed floats, as steps from their base.
  kOverwrite = 19,  ///< The changed values themselves.
};

/// Whether a chunk stored in this way is a change to the same chunk of a base.
constexpr bool needs_base(Id id) { return id >= Id::kSame; }

/// The name under which files list the codec as a required feature. Empty if this release does not know it.
std::string_view name(Id id);

struct Encoded {
  Id id;
  std::size_t size;
};

/// Stores `chunk` in `out`, which is at least as large. `base` is empty, or as large as `chunk`. The result
/// is never larger than the chunk, and is the same on every CPU. No pointer need be aligned.
Encoded encode(std::span<const std::byte> chunk, DType dtype, Compression compression,
               std::span<const std::byte> base, std::span<std::byte> out, Deltas deltas = Deltas::kSmallest);

/// Fills exactly `chunk`, which holds the base on entry if `needs_base(id)`. Safe on any bytes: returns false
/// if they are not a valid encoding of a chunk of that size, and `chunk` then holds anything. Whether they
/// are valid does not depend on the base.
[[nodiscard]] bool decode(Id id, std::span<const std::byte> stored, DType dtype, std::span<std::byte> chunk);

/// The same answer, sooner for some codecs. `scratch` has the chunk's size, and may be spoiled.
[[nodiscard]] bool is_valid(Id id, std::span<const std::byte> stored, DType dtype,
                            std::span<std::byte> scratch);

/// The CRC32C of the chunk that a change gives, if it records that.
std::optional<std::uint32_t> result_crc(Id id, std::span<const std::byte> stored);
/// `decode` for kOverwrite, which also sets the bytes of `touched` that it writes in `chunk`.
[[nodiscard]] bool overwrite(std::span<const std::byte> stored, std::span<std::byte> chunk,
                             std::byte* touched);

}  // namespace keg::codec
