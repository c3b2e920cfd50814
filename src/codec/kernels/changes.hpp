#pragma once

#include <cstring>

#include "codec/kernels/kernels.hpp"

// The kernels for changes, written once. Each set includes this file where its target is switched on, and
// supplies a type `Words` with:
//
//   sizes<kWidth>(values, out)   the sizes of 64 values
//   within(sizes, low, span)     a bit for each of 64 sizes that is from `low` to `low + span`
//   deposit(bits, mask)          the low bits of `bits`, moved to the set bits of `mask`
namespace keg::codec {

/// The arithmetic on the bits of one value. `Tag` keeps each target's copy apart.
template <class Value, class Tag = void>
struct Steps {
  static constexpr int kTop = 8 * sizeof(Value) - 1;

  [[gnu::always_inline]] static Value load(const Byte* values, std::size_t place) {
    Value value;
    std::memcpy(&value, values + place * sizeof(Value), sizeof(Value));
    return value;
  }
  [[gnu::always_inline]] static Byte size_of(Value value) {
    if constexpr (sizeof(Value) == 1) return value << 1;
    return value >> (kTop < 8 ? 0 : kTop - 8);
  }
  [[gnu::always_inline]] static Value signs(Value value) { return -(value >> kTop); }
  /// Floats then rise with their bits, as signed integers do. It is its own inverse.
  [[gnu::always_inline]] static Value ordered(Value value) { return value ^ signs(value) >> 1; }

  /// 0 for a rise of 1, 1 for a fall of 1, 2 for a rise of 2, and so on. The two differ.
  [[gnu::always_inline]] static std::uint32_t between(Value old, Value now) {
    const Value rise = ordered(now) - ordered(old);
    const Value falls = signs(rise);
    return static_cast<Value>(((rise << 1) ^ falls) + ~falls * 2);
  }
  [[gnu::always_inline]] static Value after(Value old, std::uint32_t step) {
    const std::uint32_t falls = -(step & 1);
    return ordered(ordered(old) + (((step >> 1) ^ falls) - ~falls));
  }
};

template <class Words>
class ChangeLoops {
 public:
  static constexpr ChangeKernels all() {
    return {list_ones, rank, unrank, put_steps, take_steps, put_gaps, take_gaps};
  }

 private:
  static constexpr std::size_t kWords = 64;
  static constexpr std::size_t kBlock = 64 * kWords;

  [[gnu::always_inline]] static std::uint64_t low(std::uint64_t bits, unsigned count) {
    return bits & ((std::uint64_t{1} << count) - 1);
  }

  // These loops leave the memory idle, so each fetches a share of the chunk that usually comes next.
  [[gnu::always_inline]] static void prefetch(std::uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the buffer, where a pointer must not go.
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
  [[gnu::always_inline]] static std::uintptr_t end_of(const Changed& changed, const Byte* values) {
    return reinterpret_cast<std::uintptr_t>(values) + changed.count * changed.width;
  }

  struct BitWriter {
    Byte* next;
    std::uint64_t held = 0;
    unsigned count = 0;

    // At most 56 bits.
    [[gnu::always_inline]] void put(std::uint64_t bits, unsigned length) {
      held |= bits << count;
      count += length;
      std::memcpy(next, &held, 8);
      next += count / 8;
      held >>= count & 56;
      count %= 8;
    }
    [[gnu::always_inline]] std::size_t bytes_since(const Byte* start) const {
      return next - start + (count != 0 ? 1 : 0);
    }
  };

  // It loads only when it runs short, which keeps the load out of the chain from one code to the next.
  struct BitReader {
    static constexpr unsigned kFull = 57;
    std::span<const Byte> in;
    std::uint64_t held = 0;
    unsigned count = 0;
    std::size_t end = 0;  // the place after the bits that are held

    [[gnu::always_inline]] std::size_t place() const { return end - count; }
    [[gnu::always_inline]] std::uint64_t refill() {
      const std::size_t at = place() < 8 * in.size() ? place() : 8 * in.size();
      std::memcpy(&held, in.data() + at / 8, 8);
      count = kFull;
      end = at + kFull;
      return held >>= at % 8;
    }
    [[gnu::always_inline]] void skip(unsigned length) {
      held >>= length;
      count -= length;
    }
  };

  // Writing four at a time, whether or not there are as many, spares most of the mispredicted branches.
  static std::size_t list_ones(const std::uint64_t* words, std::size_t count, std::uint32_t* places) {
    std::uint32_t* end = places;
    for (std::size_t first = 0; first < count; first += 64) {
      std::uint64_t word = words[first / 64];
      std::uint32_t* next = end;
      end += __builtin_popcountll(word);
      do {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i, word &= word - 1)
          *next++ = first + __builtin_ctzll(word | std::uint64_t{1} << 63);
      } while (word != 0);
    }
    return end - places;
  }

  // The values of one block, sorted into classes.
  struct Block {
    alignas(64) Byte sizes[kBlock];
    std::uint64_t masks[Classes::kMost][kWords];
    std::uint32_t before[Classes::kMost][kWords];
    std::size_t words;

    template <int kWidth>
    [[gnu::always_inline]] void find_sizes(const Byte* values, std::size_t count) {
      std::size_t at = 0;
      for (; at + 64 <= count; at += 64) Words::template sizes<kWidth>(values + at * kWidth, sizes + at);
      if (at == count) return;
      Byte last[64 * kWidth] = {};
      std::memcpy(last, values + at * kWidth, (count - at) * kWidth);
      Words::template sizes<kWidth>(last, sizes + at);
    }

    void fill(const Changed& changed, std::size_t first, const Classes& classes, std::uint32_t* members) {
      const std::size_t count = changed.count - first < kBlock ? changed.count - first : kBlock;
      const Byte* values = changed.base + first * changed.width;
      if (changed.width == 1) find_sizes<1>(values, count);
      if (changed.width == 2) find_sizes<2>(values, count);
      if (changed.width == 4) find_sizes<4>(values, count);
      const std::size_t used = words = (count + 63) / 64;
      for (int c = 0; c < classes.count; ++c) {
        const Byte start = classes.starts[c];
        const Byte span = (c + 1 < classes.count ? classes.starts[c + 1] : 0) - start - 1;
        std::uint32_t total = members[c];
#pragma GCC unroll 4
        for (std::size_t word = 0; word < used; ++word) {
          before[c][word] = total;
          total += __builtin_popcountll(masks[c][word] = Words::within(sizes + 64 * word, start, span));
        }
        if (count % 64 != 0)
          total = before[c][used - 1] +
                  __builtin_popcountll(masks[c][used - 1] = low(masks[c][used - 1], count % 64));
        members[c] = total;
      }
    }
  };

  static void rank(const Changed& changed, const Classes& classes, std::uint32_t** ranks,
                   std::uint32_t* members) {
    Byte class_of[256];
    for (int c = 0; c < classes.count; ++c)
      std::memset(class_of + classes.starts[c], c, 256 - classes.starts[c]);
    Block block;
    const std::uint32_t* next = changed.places.data();
    const std::uint32_t* const end = next + changed.places.size();
    const std::uintptr_t ahead = end_of(changed, changed.base);
    for (std::size_t first = 0; first < changed.count; first += kBlock) {
      block.fill(changed, first, classes, members);
      std::uintptr_t line = ahead + first * changed.width;
      for (; next != end && *next - first < kBlock; ++next, line += 64) {
        prefetch(line);
        const std::size_t at = *next - first;
        const std::size_t c = class_of[block.sizes[at]];
        *ranks[c]++ = block.before[c][at / 64] + __builtin_popcountll(low(block.masks[c][at / 64], at % 64));
      }
    }
  }

  static void unrank(const Changed& changed, const Classes& classes, const std::uint64_t* const* marks,
                     std::uint64_t* words) {
    std::uint32_t members[Classes::kMost] = {};
    Block block;
    for (std::size_t first = 0; first < changed.count; first += kBlock, words += kWords) {
      block.fill(changed, first, classes, members);
      const std::size_t used = block.words;
      std::memset(words, 0, 8 * used);
      for (int c = 0; c < classes.count; ++c) {
        const std::uint64_t* own = marks[c];
#pragma GCC unroll 2
        for (std::size_t word = 0; word < used; ++word) {
          const std::uint32_t at = block.before[c][word];
          const auto bits =
              static_cast<std::uint64_t>((__uint128_t{own[at / 64 + 1]} << 64 | own[at / 64]) >> at % 64);
          words[word] |= Words::deposit(bits, block.masks[c][word]);
        }
      }
    }
  }

  template <class Value>
  static std::size_t put_width(const Changed& changed, const Byte* values, const Byte* codes, Byte* out,
                               Outlier*& outliers) {
    using Math = Steps<Value, Words>;
    const Byte* const base = changed.base;
    const std::span<const std::uint32_t> places = changed.places;
    BitWriter writer{out};
    std::uintptr_t line = end_of(changed, values);
    const std::size_t stride = changed.count * sizeof(Value) / (places.size() + 1);
    for (const std::uint32_t& place : places) {
      prefetch(line += stride < 64 ? stride : 64);
      const Value old = Math::load(base, place);
      std::uint64_t step = Math::between(old, Math::load(values, place));
      const unsigned code = codes[Math::size_of(old)];
      const unsigned bits = code % 64;
      const std::uint64_t has_unary = (code >> 7) ^ 1;
      if (step >> bits > has_unary * (kMostUnary - 1)) [[unlikely]] {
        *outliers++ = {static_cast<std::uint32_t>(&place - places.data()), static_cast<std::uint32_t>(step)};
        step = 0;
      }
      const unsigned zeros = step >> bits;
      writer.put((low(step, bits) << has_unary | has_unary) << zeros, zeros + has_unary + bits);
    }
    return writer.bytes_since(out);
  }

  static std::size_t put_steps(const Changed& changed, const Byte* values, const Byte* codes, Byte* out,
                               Outlier*& outliers) {
    constexpr decltype(&put_steps) kByWidth[] = {put_width<std::uint8_t>, put_width<std::uint16_t>,
                                                 put_width<std::uint32_t>};
    return kByWidth[changed.width / 2](changed, values, codes, out, outliers);
  }

  template <class Value>
  static void take_width(const Changed& changed, std::span<const Byte> in, const Byte* codes,
                         const Outlier* outliers, Byte* values) {
    using Math = Steps<Value, Words>;
    const std::span<const std::uint32_t> places = changed.places;
    std::uintptr_t line = end_of(changed, values);
    const std::size_t stride = changed.count * sizeof(Value) / (places.size() + 1);
    BitReader reader{in};
    for (std::size_t i = 0; i < places.size(); ++i) {
      prefetch(line += stride < 64 ? stride : 64);
      const Value old = Math::load(values, places[i]);
      const unsigned code = codes[Math::size_of(old)];
      const unsigned bits = code % 64;
      const unsigned has_unary = (code >> 7) ^ 1;
      const std::uint64_t stop = std::uint64_t{1} << (has_unary * kMostUnary);
      unsigned zeros = __builtin_ctzll(reader.held | stop);
      if (zeros + has_unary + bits > reader.count) [[unlikely]]
        zeros = __builtin_ctzll(reader.refill() | stop);
      auto step = static_cast<std::uint32_t>(std::uint64_t{zeros} << bits |
                                             low(reader.held >> (zeros + has_unary), bits));
      reader.skip(zeros + (has_unary + bits));
      if (outliers->index == i) [[unlikely]]
        step = outliers++->step;
      const Value now = Math::after(old, step);
      std::memcpy(values + places[i] * sizeof(Value), &now, sizeof(Value));
    }
  }

  static void take_steps(const Changed& changed, std::span<const Byte> in, const Byte* codes,
                         const Outlier* outliers, Byte* values) {
    constexpr decltype(&take_steps) kByWidth[] = {take_width<std::uint8_t>, take_width<std::uint16_t>,
                                                  take_width<std::uint32_t>};
    kByWidth[changed.width / 2](changed, in, codes, outliers, values);
  }

  static std::size_t put_gaps(std::span<const std::uint32_t> places, int low_bits, Byte* out) {
    BitWriter writer{out};
    std::uint32_t next = 0;
    for (const std::uint32_t place : places) {
      const std::uint32_t gap = place - next;
      std::uint32_t zeros = gap >> low_bits;
      for (; zeros >= 32; zeros -= 32) [[unlikely]]
        writer.put(0, 32);
      writer.put((low(gap, low_bits) * 2 + 1) << zeros, zeros + 1 + low_bits);
      next = place + 1;
    }
    return writer.bytes_since(out);
  }

  static void take_gaps(std::span<const Byte> in, int low_bits, std::size_t count, std::uint64_t* words) {
    constexpr std::uint64_t kStop = std::uint64_t{1} << 32;
    BitReader reader{in};
    std::uint64_t word = 0;
    for (std::size_t place = 0, last = 0;; ++place) {
      unsigned zeros = __builtin_ctzll(reader.held | kStop);
      if (zeros + 1 + low_bits > reader.count || zeros == 32) [[unlikely]] {
        for (; (zeros = __builtin_ctzll(reader.refill() | kStop)) == 32; reader.skip(32)) {
          if (reader.place() >= 8 * in.size()) return;
          place += std::size_t{32} << low_bits;
        }
      }
      place += (std::size_t{zeros} << low_bits) + low(reader.held >> (zeros + 1), low_bits);
      reader.skip(zeros + (1 + low_bits));
      if (place >= count) return;
      word &= -std::uint64_t{place / 64 == last};
      words[last = place / 64] = word |= std::uint64_t{1} << place % 64;
    }
  }
};

/// `deposit`, for CPUs with no such instruction. It takes a turn for each bit of the mask up to the last
/// used.
template <class Tag>
[[gnu::always_inline]] inline std::uint64_t deposit_in_turn(std::uint64_t bits, std::uint64_t mask) {
  std::uint64_t result = 0;
  if (const int count = __builtin_popcountll(mask); count < 64) bits &= (std::uint64_t{1} << count) - 1;
  for (; bits != 0; bits >>= 1, mask &= mask - 1) result |= mask & -mask & -(bits & 1);
  return result;
}

}  // namespace keg::codec
