#pragma once

#include <cstdint>

#include "codec/checksum.hpp"
#include "codec/chunk.hpp"
#include "codec/floats.hpp"
#include "codec/plan.hpp"
#include "codec/plane.hpp"
#include "device/coded_chunk.hpp"
#include "device/lanes.hpp"

// CRC32C and the float code, as a team of lanes does them for one chunk. It accepts exactly the inputs that
// codec::float_decode does.
//
// Each lane takes 32 neighbouring values of a block. Its part of any plane, tier or rest is then also at most
// 32 neighbouring bytes, and a sum over the lanes before it says where those start.
namespace keg::device::lanes {

using codec::Byte;
using Input = codec::Cursor<const Byte>;
using u32 = std::uint32_t;

inline constexpr u32 kLaneValues = codec::kBlockValues / kLanes;
inline constexpr u32 kLaneBytes = codec::kChunkBytes / kLanes;
static_assert(kLaneValues == 32, "a lane keeps a bit for each of its values in a word");

struct alignas(16) Vector {
  Byte bytes[16];
};

// The checksum.

struct CrcTables {
  u32 bytes[256];
  /// The factor that stands for appending the bytes of so many lanes.
  u32 shifts[kLanes];
};

constexpr CrcTables make_crc_tables() {
  constexpr u32 kOne = 1U << 31;
  CrcTables tables{{}, {kOne}};
  for (u32 byte = 0; byte < 256; ++byte) {
    tables.bytes[byte] = codec::crc_multiply(kOne >> 8, byte, codec::kCastagnoli);
  }
  u32 step = kOne;
  for (u32 i = 0; i < kLaneBytes; ++i) step = codec::crc_multiply(kOne >> 8, step, codec::kCastagnoli);
  for (u32 i = 1; i < kLanes; ++i) {
    tables.shifts[i] = codec::crc_multiply(step, tables.shifts[i - 1], codec::kCastagnoli);
  }
  return tables;
}

KEG_LANES constexpr CrcTables kCrcTables = make_crc_tables();

KEG_LANES inline u32 crc_step(u32 state, Byte byte) {
  return kCrcTables.bytes[(state ^ byte) & 0xff] ^ state >> 8;
}

/// `bytes` is aligned to 16.
KEG_LANES inline u32 crc32c(const Byte* bytes, u32 size) {
  const u32 busy = size / kLaneBytes;
  PerLane<u32> shares;
  each_lane([&](u32 lane) {
    shares[lane] = 0;
    if (lane >= busy) return;
    u32 state = lane == 0 ? ~0U : 0;
    for (u32 at = lane * kLaneBytes; at < (lane + 1) * kLaneBytes; at += sizeof(Vector)) {
      const Vector vector = *reinterpret_cast<const Vector*>(bytes + at);
      for (const Byte byte : vector.bytes) state = crc_step(state, byte);
    }
    shares[lane] = codec::crc_multiply(kCrcTables.shifts[busy - 1 - lane], state, codec::kCastagnoli);
  });
  u32 state = busy != 0 ? scan(shares, [](u32 a, u32 b) { return a ^ b; }) : ~0U;
  for (u32 at = busy * kLaneBytes; at < size; ++at) state = crc_step(state, bytes[at]);
  return ~state;
}

// Planes.

/// A lane's part of something: at most 32 entries. The parts of all lanes, in order, make up the whole.
struct Part {
  u32 first;
  u32 count;
};
using Parts = PerLane<Part>;

struct PartBytes {
  Byte at[kLaneValues];
};

KEG_LANES inline Parts equal_parts(u32 count, u32 each) {
  Parts parts;
  each_lane([&](u32 lane) {
    const u32 left = count > lane * each ? count - lane * each : 0;
    parts[lane] = {lane * each, left < each ? left : each};
  });
  return parts;
}

/// Gives parts their starts. Returns whether they have `count` entries in all.
KEG_LANES inline bool line_up(Parts& parts, u32 count) {
  PerLane<u32> sums;
  each_lane([&](u32 lane) { sums[lane] = parts[lane].count; });
  const u32 total = sum_before(sums);
  each_lane([&](u32 lane) { parts[lane].first = sums[lane]; });
  return total == count;
}

KEG_LANES inline u32 low_bits(u32 count) { return count < 32 ? (1U << count) - 1 : ~0U; }

/// A part of a bit array, with its first entry in the lowest bit.
KEG_LANES inline u32 bits_of(const Byte* array, Part part) {
  if (part.count == 0) return 0;
  std::uint64_t word = 0;
  for (u32 at = (part.first + part.count - 1) / 8 + 1; at-- > part.first / 8;) word = word << 8 | array[at];
  return static_cast<u32>(word >> part.first % 8) & low_bits(part.count);
}

struct Tier {
  u32 bits;
  const Byte* symbols;  // from code 1 on
  const Byte* arrays;
  u32 array_bytes;

  KEG_LANES u32 code_bits(u32 bit, Part part) const {
    return bit < bits ? bits_of(arrays + bit * array_bytes, part) : 0;
  }

  KEG_LANES u32 escapes(Part part) const {
    u32 coded = 0;
    for (u32 bit = 0; bit < bits; ++bit) coded |= code_bits(bit, part);
    return part.count - count_ones(coded);
  }

  /// `bytes` starts with the part's escapes. Going backwards, none is overwritten before it is used.
  KEG_LANES void expand(Part part, u32 escapes, PartBytes& bytes) const {
    static_assert(codec::kMaxTierBits == 4);
    const u32 words[] = {code_bits(0, part), code_bits(1, part), code_bits(2, part), code_bits(3, part)};
    for (u32 i = part.count; i-- > 0;) {
      const u32 code = (words[0] >> i & 1) | (words[1] >> i & 1) << 1 | (words[2] >> i & 1) << 2 |
                       (words[3] >> i & 1) << 3;
      bytes.at[i] = code != 0 ? symbols[code - 1] : bytes.at[--escapes];
    }
  }
};

/// Reads a plane of `count` bytes, and gives each lane its part.
KEG_LANES inline bool read_plane(Input& in, u32 count, const Parts& wanted, PerLane<PartBytes>& out) {
  const u32 noise = codec::get(in, 1);
  const u32 shape = codec::get(in, 1);
  const u32 tier_count = shape & ~codec::kConstantRest;
  if (tier_count > codec::kMaxTiers) return false;
  const u32 noise_bytes = codec::bit_array_bytes(count);
  const Byte* noise_arrays = in.take(count_ones(noise) * noise_bytes);

  Tier tiers[codec::kMaxTiers];
  Parts parts[codec::kMaxTiers + 1];
  parts[0] = wanted;
  for (u32 t = 0; t < tier_count; ++t) {
    Tier& tier = tiers[t];
    tier.bits = codec::get(in, 1);
    if (tier.bits < 1 || tier.bits > codec::kMaxTierBits) return false;
    tier.symbols = in.take((1U << tier.bits) - 1);
    tier.array_bytes = codec::bit_array_bytes(count);
    tier.arrays = in.take(tier.bits * tier.array_bytes);
    count = codec::get(in, 2);
    if (!in.ok()) return false;
    each_lane([&](u32 lane) { parts[t + 1][lane].count = tier.escapes(parts[t][lane]); });
    if (!line_up(parts[t + 1], count)) return false;
  }
  const bool constant = (shape & codec::kConstantRest) != 0;
  const Byte* rest = in.take(constant ? 1 : count);
  if (rest == nullptr) return false;

  each_lane([&](u32 lane) {
    PartBytes& bytes = out[lane];
    const Part last = parts[tier_count][lane];
    for (u32 i = 0; i < last.count; ++i) bytes.at[i] = rest[constant ? 0 : last.first + i];
    for (u32 t = tier_count; t-- > 0;) tiers[t].expand(parts[t][lane], parts[t + 1][lane].count, bytes);
    const Byte* array = noise_arrays;
    for (u32 bit = 0; bit < 8; ++bit) {
      if ((noise >> bit & 1) == 0) continue;
      const u32 word = bits_of(array, wanted[lane]);
      for (u32 i = 0; i < wanted[lane].count; ++i) bytes.at[i] |= (word >> i & 1) << bit;
      array += noise_bytes;
    }
  });
  return true;
}

// Blocks.

struct alignas(Vector) PartValues {
  Byte at[kLaneValues * codec::kMaxValueBytes];
};

class BlockDecoder {
 public:
  KEG_LANES BlockDecoder(Input& in, u32 width, bool exponent) : in_(in), width_(width), exponent_(exponent) {}

  KEG_LANES bool decode(Byte* block, u32 count) {
    const u32 mode = codec::get(in_, 1);
    const Parts own = equal_parts(count, kLaneValues);
    if (mode == codec::kSparse) return decode_sparse(block, count, own);
    if (mode > codec::kSparse) return false;
    if (!(mode == codec::kDense ? read_values(count, own)
                                : read_masked(count, own, mode == codec::kSigned))) {
      return false;
    }
    each_lane([&](u32 lane) { store(own[lane], values_[lane], block); });
    return true;
  }

 private:
  KEG_LANES bool read_values(u32 count, const Parts& parts) {
    for (u32 p = 0; p < width_; ++p) {
      if (!read_plane(in_, count, parts, plane_)) return false;
      each_lane([&](u32 lane) {
        for (u32 i = 0; i < parts[lane].count; ++i) {
          Byte* byte = &values_[lane].at[i * width_ + p];
          const Byte found = plane_[lane].at[i];
          const bool is_exponent = exponent_ && p == width_ - 1;
          *byte = is_exponent ? (byte[-1] & 0x80) | found >> 1 : found;
          if (is_exponent) byte[-1] = (byte[-1] & 0x7f) | found << 7;
        }
      });
    }
    return true;
  }

  /// A plane that holds a bit for each of `count` values.
  KEG_LANES bool read_bits(u32 count, PerLane<u32>& words) {
    const u32 size = codec::bit_array_bytes(count);
    const Parts parts = equal_parts(size, kLaneValues / 8);
    if (!read_plane(in_, size, parts, plane_)) return false;
    each_lane([&](u32 lane) { words[lane] = bits_of(plane_[lane].at, {0, 8 * parts[lane].count}); });
    return true;
  }

  KEG_LANES bool read_masked(u32 count, const Parts& own, bool has_signs) {
    const u32 kept_count = codec::get(in_, 2);
    PerLane<u32> zeros;
    PerLane<u32> signs{};
    if (!read_bits(count, zeros) || (has_signs && !read_bits(count, signs))) return false;
    Parts kept;
    each_lane([&](u32 lane) { kept[lane].count = count_ones(~zeros[lane] & low_bits(own[lane].count)); });
    if (!line_up(kept, kept_count) || !read_values(kept_count, kept)) return false;
    each_lane([&](u32 lane) {
      Byte* values = values_[lane].at;
      for (u32 i = own[lane].count, next = kept[lane].count; i-- > 0;) {
        const bool is_kept = (zeros[lane] >> i & 1) == 0;
        next -= is_kept ? 1 : 0;
        for (u32 p = 0; p < width_; ++p) values[i * width_ + p] = is_kept ? values[next * width_ + p] : 0;
        values[(i + 1) * width_ - 1] |= (signs[lane] >> i & 1) << 7;
      }
    });
    return true;
  }

  KEG_LANES bool decode_sparse(Byte* block, u32 count, const Parts& own) {
    const u32 kept_count = codec::get(in_, 2);
    const u32 gap_count = codec::get(in_, 2);
    if (kept_count > codec::kMaxSparseValues || gap_count > count) return false;
    const Parts parts = equal_parts(gap_count, kLaneValues);
    PerLane<PartBytes> gaps;
    if (!read_plane(in_, gap_count, parts, gaps)) return false;
    Parts kept;
    PerLane<u32> places;
    each_lane([&](u32 lane) {
      values_[lane] = {};
      store(own[lane], values_[lane], block);
      kept[lane].count = places[lane] = 0;
      for (u32 i = 0; i < parts[lane].count; ++i) {
        kept[lane].count += gaps[lane].at[i] != codec::kLongGap ? 1 : 0;
        places[lane] += gaps[lane].at[i];
      }
      places[lane] += kept[lane].count;
    });
    sum_before(places);  // which also puts all those zeros before the values
    if (!line_up(kept, kept_count) || !read_values(kept_count, kept)) return false;
    PerLane<u32> outside{};
    each_lane([&](u32 lane) {
      const Byte* value = values_[lane].at;
      for (u32 i = 0, place = places[lane]; i < parts[lane].count; ++i) {
        place += gaps[lane].at[i];
        if (gaps[lane].at[i] == codec::kLongGap) continue;
        if (place >= count) outside[lane] = 1;
        for (u32 p = 0; p < width_ && place < count; ++p) block[place * width_ + p] = value[p];
        value += width_;
        ++place;
      }
    });
    return sum_before(outside) == 0;
  }

  KEG_LANES void store(Part part, const PartValues& values, Byte* block) const {
    if (part.count == 0) return;
    Byte* to = block + part.first * width_;
    const u32 size = part.count * width_;
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(to) % sizeof(Vector) == 0;
    u32 at = 0;
    for (; is_aligned && at + sizeof(Vector) <= size; at += sizeof(Vector)) {
      *reinterpret_cast<Vector*>(to + at) = *reinterpret_cast<const Vector*>(values.at + at);
    }
    for (; at < size; ++at) to[at] = values.at[at];
  }

  Input& in_;
  u32 width_;
  bool exponent_;
  PerLane<PartBytes> plane_;
  PerLane<PartValues> values_;
};

/// Checks a chunk whose stored bytes are in `buffer`, and then decodes it. Returns whether both succeed.
KEG_LANES inline bool decode(const CodedChunk& chunk, const std::byte* buffer) {
  const Byte* stored = reinterpret_cast<const Byte*>(buffer) + chunk.at;
  if (chunk.verify && crc32c(stored, chunk.stored_size) != chunk.crc) return false;
  Input in({stored, chunk.stored_size});
  codec::Layout layout;
  if (!codec::read_layout(codec::get(in, 1), chunk.size, layout)) return false;
  const u32 width = layout.width;
  BlockDecoder decoder(in, width, layout.exponent);
  for (u32 at = 0; at < chunk.size; at += codec::kBlockValues * width) {
    const u32 left = (chunk.size - at) / width;
    if (!decoder.decode(reinterpret_cast<Byte*>(chunk.to) + at,
                        left < codec::kBlockValues ? left : codec::kBlockValues)) {
      return false;
    }
  }
  return in.ok() && in.left() == 0;
}

}  // namespace keg::device::lanes
