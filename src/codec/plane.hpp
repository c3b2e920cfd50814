#pragma once

#include <cstddef>
#include <span>

#include "codec/kernels/kernels.hpp"

// One plane of the float codec, to and from its stored form. docs/format-codecs.md gives the bits.
namespace keg::codec {

/// The most values in a block, and so the most bytes in a plane.
inline constexpr std::size_t kBlockValues = 32768;

/// Room for a padded plane. The odd size keeps neighbours out of each other's cache sets.
struct alignas(64) PlaneBuffer {
  Byte bytes[kBlockValues + 5 * kPadding];
};

/// Hands out a buffer piece by piece. Once a piece does not fit, it and all later ones are null.
template <class T>
class Cursor {
 public:
  explicit Cursor(std::span<T> bytes) : next_(bytes.data()), left_(bytes.size()) {}

  [[nodiscard]] T* take(std::size_t size) {
    if (next_ == nullptr || size > left_) return next_ = nullptr;
    left_ -= size;
    next_ += size;
    return next_ - size;
  }
  [[nodiscard]] bool ok() const { return next_ != nullptr; }
  [[nodiscard]] std::size_t left() const { return left_; }

 private:
  T* next_;
  std::size_t left_;
};

/// A little-endian number of one or two bytes. Past the end, nothing is written and 0 is read.
inline void put(Cursor<Byte>& out, std::size_t number, int bytes) {
  Byte* to = out.take(bytes);
  for (int i = 0; to != nullptr && i < bytes; ++i) to[i] = number >> (8 * i);
}
inline std::size_t get(Cursor<const Byte>& in, int bytes) {
  const Byte* from = in.take(bytes);
  return from == nullptr ? 0 : from[0] | (bytes == 2 ? from[1] << 8 : 0);
}

/// Appends the padded `plane`. `out` fails if it is too small.
void encode_plane(const Kernels& kernels, const Byte* plane, std::size_t count, PlaneBuffer& scratch,
                  Cursor<Byte>& out, Ahead ahead);

/// Reads a plane of `count` bytes, at most kBlockValues. Returns where they are, which is `plane` or a part
/// of the input, or null if the input is not valid.
const Byte* decode_plane(const Kernels& kernels, Cursor<const Byte>& in, std::size_t count,
                         PlaneBuffer& scratch, PlaneBuffer& plane, Ahead ahead);

}  // namespace keg::codec
