#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "codec/kernels/kernels.hpp"
#include "codec/plane.hpp"

// The float codec, which also codes the XOR of a chunk with its base. docs/format-codecs.md gives the bits.
namespace keg::codec {

/// How a block tells which of its values are 0.
enum Mode : Byte {
  kDense = 0,   ///< It does not.
  kMasked = 1,  ///< By a bit for each value.
  kSigned = 2,  ///< The same, with the signs stored apart so that -0.0 counts: pruning leaves many.
  kSparse = 3,  ///< By the gaps between the others.
};

/// In the chunk's first byte, beside the width.
inline constexpr std::size_t kExponentFlag = 0x10;
/// A gap of this size is not followed by a value.
inline constexpr Byte kLongGap = 255;
/// The format's bound on the values of a sparse block: they fit in one plane's buffer.
inline constexpr std::size_t kMaxSparseValues = kBlockValues / kMaxValueBytes;

/// Whether `first` is a valid first byte for a chunk that decodes to `size` bytes.
constexpr bool read_layout(std::size_t first, std::size_t size, Layout& layout) {
  const std::size_t width = first & ~kExponentFlag;
  layout = {static_cast<int>(width), (first & kExponentFlag) != 0};
  return (width == 2 || width == 4 || width == 8 || first == 1) && size % width == 0;
}

/// Codes `chunk`, whose size is a multiple of the layout's width, XORed with `base` unless that is empty.
/// Returns the stored size, or nothing if it does not fit in `out`.
std::optional<std::size_t> float_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                        std::span<const std::byte> base, Layout layout,
                                        std::span<std::byte> out);

/// Whether `stored` codes exactly as many bytes as `chunk` has. They replace those, or with `is_delta` are
/// XORed into them.
[[nodiscard]] bool float_decode(const Kernels& kernels, std::span<const std::byte> stored, bool is_delta,
                                std::span<std::byte> chunk);

}  // namespace keg::codec
