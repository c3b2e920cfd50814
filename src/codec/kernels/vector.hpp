#pragma once

#include <cstring>

#include "codec/kernels/casts.hpp"
#include "codec/kernels/changes.hpp"
#include "codec/kernels/kernels.hpp"

// The vector kernels, written once. Each instruction set includes this file where its target is switched on,
// after the two headers above, and supplies a type `Isa` with:
//
//   Vector, Mask                    a compiler vector of bytes, and an integer with one bit for each
//   top_bits(v)                     the top bit of each byte
//   spread(mask)                    0xff for each set bit, and 0 for the others
//   table(bytes), lookup(table, v)  a table of 16 bytes, and its entry for each byte, which is below 16
//   compress(v, mask, out)          stores the chosen bytes together, spoiling up to a vector of `out`
//   expand(in, mask, spread_mask)   the reverse, with 0 in the other bytes; reads up to a vector of `in`
//   at_most(a, b)                   a bit for each byte of `a` that is no more than that of `b`
//   deposit(bits, mask)             as in changes.hpp
//   unzip(a, b), zip(a, b)          turns two vectors into their even and their odd bytes, and back
namespace keg::codec {

/// For `compress` on CPUs that only shuffle: row `mask` lists its set bits, plus `kFirst`.
template <int kFirst>
struct SetBits {
  alignas(64) Byte rows[256][8] = {};

  constexpr SetBits() {
    for (int mask = 0; mask < 256; ++mask) {
      int found = 0;
      for (int bit = 0; bit < 8; ++bit) {
        if ((mask >> bit & 1) != 0) rows[mask][found++] = kFirst + bit;
      }
    }
  }
};

template <class Isa>
class VectorKernels {
 public:
  static constexpr Kernels named(const char* name) {
    return {name,
            split,
            merge,
            take_bits<>,
            add_bits<>,
            encode_tier,
            decode_tier,
            find_zeros,
            drop,
            ChangeLoops<VectorKernels>::all(),
            CastLoops<VectorKernels>::all()};
  }

  // For changes.hpp.
  template <int kWidth>
  [[gnu::always_inline]] static void sizes(const Byte* values, Byte* out) {
    const Byte* no_base = nullptr;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < 64; at += kLanes) {
      Vector v[kWidth];
      load_values(values, no_base, v);
      Vector size = v[kWidth - 1] + v[kWidth - 1];
      if constexpr (kWidth > 1) size |= v[kWidth - 2] >> 7;
      store(size, out + at);
    }
  }
  [[gnu::always_inline]] static std::uint64_t within(const Byte* sizes, Byte low, Byte span) {
    std::uint64_t bits = 0;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < 64; at += kLanes)
      bits |= std::uint64_t{Isa::at_most(load(sizes + at) - low, splat(span))} << at;
    return bits;
  }
  [[gnu::always_inline]] static std::uint64_t deposit(std::uint64_t bits, std::uint64_t mask) {
    return Isa::deposit(bits, mask);
  }

 private:
  using Vector = typename Isa::Vector;
  using Mask = typename Isa::Mask;
  static constexpr std::size_t kLanes = sizeof(Vector);
  static_assert(kLanes <= kPadding && kLanes == 8 * sizeof(Mask));

  [[gnu::always_inline]] static Vector load(const Byte* from) {
    Vector v;
    std::memcpy(&v, from, kLanes);
    return v;
  }
  [[gnu::always_inline]] static void store(Vector v, Byte* to) { std::memcpy(to, &v, kLanes); }
  [[gnu::always_inline]] static Vector splat(Byte byte) { return Vector{} + byte; }
  [[gnu::always_inline]] static Vector equal(Vector a, Vector b) { return reinterpret_cast<Vector>(a == b); }

  // The part of a plane that one vector covers. Only the last has fewer than kLanes.
  struct Step {
    std::size_t at;
    std::size_t lanes;

    [[gnu::always_inline]] Mask valid() const { return lanes == kLanes ? ~Mask{0} : (Mask{1} << lanes) - 1; }
    [[gnu::always_inline]] Mask read(const Byte* array) const {
      Mask mask = 0;
      std::memcpy(&mask, array + at / 8, (lanes + 7) / 8);
      return mask & valid();
    }
    [[gnu::always_inline]] void write(Mask mask, Byte* array) const {
      mask &= valid();
      std::memcpy(array + at / 8, &mask, (lanes + 7) / 8);
    }
    [[gnu::always_inline]] void prefetch(Ahead ahead) const {
      if (ahead.width == 0) return;
#pragma GCC unroll 4
      for (std::size_t lane = 0; lane < kLanes; lane += 16) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the buffer, where a pointer must not go.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.address + (at + lane) * ahead.width), 0, 2);
      }
    }
  };

  // Bodies are structs because compilers differ on whether a lambda inherits the target.
  template <class Body>
  [[gnu::always_inline]] static void run(std::size_t count, Body& body) {
    std::size_t at = 0;
#pragma GCC unroll 2
    for (const std::size_t whole = count - count % kLanes; at != whole; at += kLanes) body(Step{at, kLanes});
    if (at < count) body(Step{at, count - at});
  }

  // One round of a perfect shuffle. log2(kWidth) rounds turn values into planes, or planes into values.
  template <int kWidth>
  [[gnu::always_inline]] static void unzip_all(Vector (&v)[kWidth]) {
    Vector next[kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kWidth / 2; ++i) {
      Isa::unzip(next[i] = v[2 * i], next[kWidth / 2 + i] = v[2 * i + 1]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) v[i] = next[i];
  }

  template <int kWidth>
  [[gnu::always_inline]] static void zip_all(Vector (&v)[kWidth]) {
    Vector next[kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kWidth / 2; ++i) Isa::zip(next[2 * i] = v[i], next[2 * i + 1] = v[kWidth / 2 + i]);
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) v[i] = next[i];
  }

  // Loads kLanes values as one vector for each of their bytes, and moves the pointers past them.
  template <int kWidth>
  [[gnu::always_inline]] static void load_values(const Byte*& values, const Byte*& base,
                                                 Vector (&v)[kWidth]) {
#pragma GCC unroll 8
    for (int p = 0; p < kWidth; ++p, values += kLanes) v[p] = load(values);
    if (base != nullptr) {
#pragma GCC unroll 8
      for (int p = 0; p < kWidth; ++p, base += kLanes) v[p] ^= load(base);
    }
#pragma GCC unroll 3
    for (int round = 1; round < kWidth; round *= 2) unzip_all(v);
  }

  template <int kWidth>
  static void split_width(const Byte* values, const Byte* base, std::size_t count, Layout layout,
                          Byte* const* planes) {
    Byte* to[kWidth];
    std::memcpy(static_cast<void*>(to), static_cast<const void*>(planes), sizeof(to));
    for (; count >= kLanes; count -= kLanes) {
      Vector v[kWidth];
      load_values(values, base, v);
      if constexpr (kWidth > 1) {
        if (layout.exponent) {
          const Vector high = v[kWidth - 1];
          const Vector low = v[kWidth - 2];
          v[kWidth - 1] = (high + high) | low >> 7;
          v[kWidth - 2] = (high & 0x80) | (low & 0x7f);
        }
      }
#pragma GCC unroll 8
      for (int p = 0; p < kWidth; to[p++] += kLanes) store(v[p], to[p]);
    }
    kScalarKernels.split(values, base, count, layout, to);
  }

  template <int kWidth>
  static void merge_width(const Byte* const* planes, const Byte* base, std::size_t count, Layout layout,
                          Byte* values) {
    const Byte* from[kWidth];
    std::memcpy(static_cast<void*>(from), static_cast<const void*>(planes), sizeof(from));
    for (; count >= kLanes; count -= kLanes) {
      Vector v[kWidth];
#pragma GCC unroll 8
      for (int p = 0; p < kWidth; from[p++] += kLanes) v[p] = load(from[p]);
      if constexpr (kWidth > 1) {
        if (layout.exponent) {
          const Vector exponent = v[kWidth - 1];
          const Vector rest = v[kWidth - 2];
          v[kWidth - 1] = (rest & 0x80) | exponent >> 1;
          v[kWidth - 2] = (equal(exponent & 1, splat(1)) & 0x80) | (rest & 0x7f);
        }
#pragma GCC unroll 3
        for (int round = 1; round < kWidth; round *= 2) zip_all(v);
      }
      if (base != nullptr) {
#pragma GCC unroll 8
        for (int p = 0; p < kWidth; ++p, base += kLanes) v[p] ^= load(base);
      }
#pragma GCC unroll 8
      for (int p = 0; p < kWidth; ++p, values += kLanes) store(v[p], values);
    }
    kScalarKernels.merge(from, base, count, layout, values);
  }

  static void split(const Byte* values, const Byte* base, std::size_t count, Layout layout,
                    Byte* const* planes) {
    constexpr decltype(&split) kByWidth[] = {split_width<1>, split_width<2>, split_width<4>, split_width<8>};
    kByWidth[__builtin_ctz(layout.width)](values, base, count, layout, planes);
  }

  static void merge(const Byte* const* planes, const Byte* base, std::size_t count, Layout layout,
                    Byte* values) {
    constexpr decltype(&merge) kByWidth[] = {merge_width<1>, merge_width<2>, merge_width<4>, merge_width<8>};
    kByWidth[__builtin_ctz(layout.width)](planes, base, count, layout, values);
  }

  // The set bits of `mask`, lowest first, each in every lane of a vector.
  template <int kBits>
  [[gnu::always_inline]] static void splat_bits(int mask, Vector (&bits)[kBits]) {
#pragma GCC unroll 8
    for (int i = 0; i < kBits; ++i, mask &= mask - 1) bits[i] = splat(mask & -mask);
  }

  template <int kBits>
  struct TakeBits {
    Vector bits[kBits];
    Vector others;
    const Byte* plane;
    Byte* arrays;
    std::size_t stride;
    Byte* rest;

    [[gnu::always_inline]] void operator()(Step step) const {
      const Vector v = load(plane + step.at);
#pragma GCC unroll 8
      for (int i = 0; i < kBits; ++i) {
        step.write(Isa::top_bits(equal(v & bits[i], bits[i])), arrays + i * stride);
      }
      store(v & others, rest + step.at);
    }
  };

  // Both of these call themselves until kBits is the number of bits in the mask.
  template <int kBits = 1>
  static void take_bits(const Byte* plane, std::size_t count, Byte mask, Byte* arrays, Byte* rest) {
    if constexpr (kBits < 8) {
      if (__builtin_popcount(mask) > kBits) return take_bits<kBits + 1>(plane, count, mask, arrays, rest);
    }
    TakeBits<kBits> body{{}, ~splat(mask), plane, arrays, bit_array_bytes(count), rest};
    splat_bits(mask, body.bits);
    run(count, body);
  }

  template <int kBits>
  struct AddBits {
    Vector bits[kBits];
    const Byte* arrays;
    std::size_t stride;
    Byte* plane;

    [[gnu::always_inline]] void operator()(Step step) const {
      Vector v = load(plane + step.at);
#pragma GCC unroll 8
      for (int i = 0; i < kBits; ++i) v |= Isa::spread(step.read(arrays + i * stride)) & bits[i];
      store(v, plane + step.at);
    }
  };

  template <int kBits = 1>
  static void add_bits(const Byte* arrays, std::size_t count, Byte mask, Byte* plane) {
    if constexpr (kBits < 8) {
      if (__builtin_popcount(mask) > kBits) return add_bits<kBits + 1>(arrays, count, mask, plane);
    }
    AddBits<kBits> body{{}, arrays, bit_array_bytes(count), plane};
    splat_bits(mask, body.bits);
    run(count, body);
  }

  template <int kBits>
  struct EncodeTier {
    Vector symbols[1 << kBits];
    const Byte* plane;
    Byte* arrays;
    std::size_t stride;
    Byte* escaped;
    Ahead ahead;

    [[gnu::always_inline]] void operator()(Step step) {
      step.prefetch(ahead);
      const Vector v = load(plane + step.at);
      Mask coded = 0;
#pragma GCC unroll 4
      for (int bit = 0; bit < kBits; ++bit) {
        Vector set{};
#pragma GCC unroll 16
        for (int code = 1; code < 1 << kBits; ++code) {
          if ((code >> bit & 1) != 0) set |= equal(v, symbols[code]);
        }
        const Mask mask = Isa::top_bits(set);
        step.write(mask, arrays + bit * stride);
        coded |= mask;
      }
      const Mask escapes = ~coded & step.valid();
      Isa::compress(v, escapes, escaped);
      escaped += __builtin_popcountll(escapes);
    }
  };

  template <int kBits>
  static std::size_t encode_bits(const Byte* plane, std::size_t count, const Tier& tier, Byte* arrays,
                                 Byte* escaped, Ahead ahead) {
    EncodeTier<kBits> body{{}, plane, arrays, bit_array_bytes(count), escaped, ahead};
#pragma GCC unroll 16
    for (int code = 1; code < 1 << kBits; ++code) body.symbols[code] = splat(tier.symbols[code]);
    run(count, body);
    return body.escaped - escaped;
  }

  static std::size_t encode_tier(const Byte* plane, std::size_t count, const Tier& tier, Byte* arrays,
                                 Byte* escaped, Ahead ahead) {
    constexpr decltype(&encode_tier) kByBits[] = {encode_bits<1>, encode_bits<2>, encode_bits<3>,
                                                  encode_bits<4>};
    return kByBits[tier.bits - 1](plane, count, tier, arrays, escaped, ahead);
  }

  template <int kBits>
  struct DecodeTier {
    Vector symbols;
    const Byte* arrays;
    std::size_t stride;
    const Byte* escaped;
    Byte* plane;
    Ahead ahead;

    [[gnu::always_inline]] void operator()(Step step) {
      step.prefetch(ahead);
      Vector codes{};
#pragma GCC unroll 4
      for (int bit = kBits - 1; bit >= 0; --bit) {
        codes = codes + codes - Isa::spread(step.read(arrays + bit * stride));
      }
      const Vector is_escape = equal(codes, Vector{});
      const Mask escapes = Isa::top_bits(is_escape);
      const Vector rare = Isa::expand(escaped, escapes, is_escape);
      store(Isa::lookup(symbols, codes) | rare, plane + step.at);
      escaped += __builtin_popcountll(escapes & step.valid());
    }
  };

  template <int kBits>
  static std::size_t decode_bits(const Byte* arrays, std::size_t count, const Tier& tier, const Byte* escaped,
                                 Byte* plane, Ahead ahead) {
    DecodeTier<kBits> body{Isa::table(tier.symbols), arrays, bit_array_bytes(count), escaped, plane, ahead};
    run(count, body);
    return body.escaped - escaped;
  }

  static std::size_t decode_tier(const Byte* arrays, std::size_t count, const Tier& tier, const Byte* escaped,
                                 Byte* plane, Ahead ahead) {
    constexpr decltype(&decode_tier) kByBits[] = {decode_bits<1>, decode_bits<2>, decode_bits<3>,
                                                  decode_bits<4>};
    return kByBits[tier.bits - 1](arrays, count, tier, escaped, plane, ahead);
  }

  template <int kWidth>
  static std::size_t find_width(const Byte* values, const Byte* base, std::size_t count, int /*width*/,
                                Byte top_mask, Byte* zeros) {
    std::size_t found = 0;
    for (; count >= kLanes; count -= kLanes, zeros += sizeof(Mask)) {
      Vector v[kWidth];
      load_values(values, base, v);
      Vector any = v[kWidth - 1] & top_mask;
#pragma GCC unroll 8
      for (int p = 0; p < kWidth - 1; ++p) any |= v[p];
      const Mask mask = Isa::top_bits(equal(any, Vector{}));
      std::memcpy(zeros, &mask, sizeof(mask));
      found += __builtin_popcountll(mask);
    }
    return found + kScalarKernels.find_zeros(values, base, count, kWidth, top_mask, zeros);
  }

  static std::size_t find_zeros(const Byte* values, const Byte* base, std::size_t count, int width,
                                Byte top_mask, Byte* zeros) {
    constexpr decltype(&find_zeros) kByWidth[] = {find_width<1>, find_width<2>, find_width<4>, find_width<8>};
    return kByWidth[__builtin_ctz(width)](values, base, count, width, top_mask, zeros);
  }

  struct Drop {
    const Byte* dropped;
    const Byte* plane;
    Byte* out;

    [[gnu::always_inline]] void operator()(Step step) {
      const Mask kept = ~step.read(dropped);
      Isa::compress(load(plane + step.at), kept, out);
      out += __builtin_popcountll(kept);
    }
  };

  static void drop(const Byte* dropped, std::size_t count, Byte* plane) {
    Drop body{dropped, plane, plane};
    run(count, body);
  }
};

}  // namespace keg::codec
