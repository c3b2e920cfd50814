#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeg/dtype.hpp"

// The inner loops of the codecs and casts, one set for each instruction set. All sets give the same results.
//
// A plane holds one byte of each of `count` values. A bit array holds one bit of each, the first in the
// lowest bit, in exactly `bit_array_bytes(count)` bytes whose spare bits are written as 0 and never trusted.
// A buffer called padded has room for `count + kPadding` bytes: a kernel may read or spoil any of them.
namespace keg::codec {

using Byte = unsigned char;

inline constexpr std::size_t kPadding = 64;
inline constexpr int kMaxValueBytes = 8;
inline constexpr int kMaxTierBits = 4;

constexpr std::size_t bit_array_bytes(std::size_t count) { return (count + 7) / 8; }

/// How values are cut into planes.
struct Layout {
  /// Bytes in a value, and so the number of planes: 1, 2, 4 or 8.
  int width = 1;
  /// The top 16 bits are those of a bf16. The last plane takes the exponent, and the one before the sign.
  bool exponent = false;
};

/// A code of `bits` bits for each byte. Code 0 is an escape, and any other stands for `symbols[code]`.
struct Tier {
  int bits = 0;
  /// `symbols[0]` is 0. For encoding, the others in use must differ from each other.
  Byte symbols[1 << kMaxTierBits] = {};
};

/// Memory for a kernel to prefetch while it computes, so that the next step does not wait for it: `width`
/// bytes for each byte of the plane. It need not be valid.
struct Ahead {
  std::uintptr_t address = 0;
  std::size_t width = 0;
};

/// A value's *size* is the 8 bits after its sign, so for bf16 and f32 its exponent. Class c has the sizes
/// from `starts[c]` up to the next class's. The first starts at 0.
struct Classes {
  static constexpr int kMost = 16;
  int count = 1;
  Byte starts[kMost] = {};
};

/// The changed values of a chunk of `count` values of 1, 2 or 4 bytes, by rising place.
struct Changed {
  const Byte* base;
  std::size_t count;
  int width;
  std::span<const std::uint32_t> places;
};

/// How the steps of the values of one size are stored: so many low bits as they are, and the rest in unary
/// unless this flag is set.
inline constexpr Byte kNoUnary = 0x80;
inline constexpr std::uint32_t kMostUnary = 24;

/// A step that its code cannot hold.
struct Outlier {
  std::uint32_t index;
  std::uint32_t step;
};

/// The inner loops of the codecs for changes. Their bit arrays are of 64-bit words, with 0 in the spare bits.
/// Each buffer that they fill, or read as a stream of bits, is padded.
struct ChangeKernels {
  /// Writes the places of the set bits, and returns how many they are.
  std::size_t (*list_ones)(const std::uint64_t* words, std::size_t count, std::uint32_t* places);
  /// Appends each change's place among the values of its class at `ranks[class]`, which moves on. Adds the
  /// number of all values of each class to `members`.
  void (*rank)(const Changed& changed, const Classes& classes, std::uint32_t** ranks, std::uint32_t* members);
  /// The reverse, from a bit array for each class to one of all values. It takes no places.
  void (*unrank)(const Changed& changed, const Classes& classes, const std::uint64_t* const* marks,
                 std::uint64_t* words);
  /// Writes the steps from the base to `values`, by the code for each size. Returns how many bytes that
  /// takes, at most 8 for each. `outliers` moves past those that it lists.
  std::size_t (*put_steps)(const Changed& changed, const Byte* values, const Byte* codes, Byte* out,
                           Outlier*& outliers);
  /// The reverse, into the base's own memory. Zeros follow `in`, and an index past all follows `outliers`.
  void (*take_steps)(const Changed& changed, std::span<const Byte> in, const Byte* codes,
                     const Outlier* outliers, Byte* values);
  /// Writes the gaps between places in Rice's code. Returns how many bytes that takes.
  std::size_t (*put_gaps)(std::span<const std::uint32_t> places, int low_bits, Byte* out);
  /// The reverse: sets the bits of the places below `count`. Zeros follow `in`.
  void (*take_gaps)(std::span<const Byte> in, int low_bits, std::size_t count, std::uint64_t* words);
};

/// Between f32 and the other floating and quantised types. No buffer needs to be aligned.
struct CastKernels {
  /// Each call takes a multiple of this many elements, which is one of every type's block too.
  static constexpr std::size_t kGroup = 256;
  using Widen = void (*)(const Byte* in, std::size_t count, Byte* floats);
  /// Rounds to the nearest, and ties to even. False if a finite value lies past the type's range.
  using Narrow = bool (*)(const Byte* floats, std::size_t count, Byte* out);

  /// Each gives null for a type that it has no loop for.
  Widen (*widen)(DType::Id from);
  Narrow (*narrow)(DType::Id to);
};

struct Kernels {
  const char* name;

  /// Cuts `values`, XORed with `base` unless that is null, into planes.
  void (*split)(const Byte* values, const Byte* base, std::size_t count, Layout layout, Byte* const* planes);
  /// The reverse. `base` is null or equal to `values`.
  void (*merge)(const Byte* const* planes, const Byte* base, std::size_t count, Layout layout, Byte* values);

  /// Writes a bit array for each bit of `mask`, lowest first, and the other bits to `rest`. `mask` is not
  /// 0. `plane` and `rest` are padded, and may be the same.
  void (*take_bits)(const Byte* plane, std::size_t count, Byte mask, Byte* arrays, Byte* rest);
  /// The reverse: ORs the bit arrays into the padded `plane`.
  void (*add_bits)(const Byte* arrays, std::size_t count, Byte mask, Byte* plane);

  /// Writes the codes as `tier.bits` bit arrays, and the escaped bytes to `escaped`. Returns how many those
  /// are. `plane` and `escaped` are padded, and may be the same.
  std::size_t (*encode_tier)(const Byte* plane, std::size_t count, const Tier& tier, Byte* arrays,
                             Byte* escaped, Ahead ahead);
  /// The reverse. Returns how many escaped bytes it took. `escaped` and `plane` are padded and distinct.
  std::size_t (*decode_tier)(const Byte* arrays, std::size_t count, const Tier& tier, const Byte* escaped,
                             Byte* plane, Ahead ahead);

  /// Writes a bit array of the values that are 0, once XORed with `base` unless that is null, and once their
  /// top byte is ANDed with `top_mask`. Returns how many those are.
  std::size_t (*find_zeros)(const Byte* values, const Byte* base, std::size_t count, int width, Byte top_mask,
                            Byte* zeros);
  /// Moves the bytes whose bit is clear to the front of the padded `plane`. A tier of one bit, whose symbol
  /// is 0, puts them back.
  void (*drop)(const Byte* dropped, std::size_t count, Byte* plane);

  ChangeKernels changes;
  CastKernels casts;
};

/// The sets that this CPU can run, from the scalar one to the fastest.
std::span<const Kernels* const> usable_kernels();

/// The set named by the environment variable TENSORKEG_KERNEL, or else the fastest. Throws kInvalidArgument
/// if the variable names no usable set.
const Kernels& chosen_kernels();

// Each is defined only when building for its CPU, and may be called only on one that has the instructions.
extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;

}  // namespace keg::codec
