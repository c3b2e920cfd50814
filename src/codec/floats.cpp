#include "codec/floats.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include "codec/plan.hpp"
#include "codec/plane.hpp"

namespace keg::codec {
namespace {

static_assert(std::endian::native == std::endian::little, "bit arrays are read as words");

// How a block tells which of its values are 0.
enum Mode : Byte {
  kDense = 0,   // It does not.
  kMasked = 1,  // By a bit for each value.
  kSigned = 2,  // The same, with the signs stored apart so that -0.0 counts: pruning leaves many.
  kSparse = 3,  // By the gaps between the others.
};

// In the chunk's first byte, beside the width.
constexpr std::size_t kExponentFlag = 0x10;
// A gap of this size is not followed by a value.
constexpr Byte kLongGap = 255;
// The format's bound on the values of a sparse block: they fit in one plane's buffer.
constexpr std::size_t kMaxSparseValues = kBlockValues / kMaxValueBytes;
// Gaps take a byte each. They beat a coded bit array when fewer than one value in this many is not 0.
constexpr std::size_t kSparseRatio = 32;
// A mask pays when at least one value in this many is 0.
constexpr std::size_t kMaskRatio = 12;

struct Scratch {
  PlaneBuffer planes[kMaxValueBytes];
  PlaneBuffer tiers;
  PlaneBuffer zeros;
  PlaneBuffer signs;
  PlaneBuffer spare;
};

Scratch& thread_scratch() {
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  return *scratch;
}

int sign_plane(Layout layout) { return layout.width - (layout.exponent ? 2 : 1); }

// Prefetches a block that starts at `block`, while the last plane, the one that takes computing, is coded.
Ahead ahead_of(const Byte* block, Layout layout, int plane) {
  if (block == nullptr || plane != layout.width - 1) return {};
  return {reinterpret_cast<std::uintptr_t>(block), static_cast<std::size_t>(layout.width)};
}

// Copies the values at `places` to `out`, XORed with those of `base` unless that is null.
template <class Value>
void gather(const Byte* values, const Byte* base, std::span<const std::uint16_t> places, Byte* out) {
  for (const std::size_t place : places) {
    Value value;
    Value old = 0;
    std::memcpy(&value, values + place * sizeof(Value), sizeof(Value));
    if (base != nullptr) std::memcpy(&old, base + place * sizeof(Value), sizeof(Value));
    value ^= old;
    std::memcpy(out, &value, sizeof(Value));
    out += sizeof(Value);
  }
}

class BlockEncoder {
 public:
  BlockEncoder(const Kernels& kernels, Layout layout, Cursor<Byte>& out)
      : kernels_(kernels), layout_(layout), out_(out) {
    for (int p = 0; p < kMaxValueBytes; ++p) planes_[p] = scratch_.planes[p].bytes;
  }

  // A delta is likely to be sparse, so its zeros are counted first. Any other block is likely to be dense, so
  // it is split first, and its zeros are counted only if a sample holds some.
  void encode(const Byte* values, const Byte* base, std::size_t count) {
    Mode mode = kMasked;
    if (base == nullptr) {
      kernels_.split(values, base, count, layout_, planes_);
      mode = guess_mode(count);
    }
    std::size_t kept = count;
    if (mode != kDense) {
      const Byte top_mask = mode == kSigned ? 0x7f : 0xff;
      kept -= kernels_.find_zeros(values, base, count, layout_.width, top_mask, scratch_.zeros.bytes);
    }
    if (mode == kMasked && kept * kSparseRatio <= count) return encode_sparse(values, base, count);

    if (base != nullptr) kernels_.split(values, base, count, layout_, planes_);
    if ((count - kept) * kMaskRatio < count) {
      put(out_, kDense, 1);
      return put_planes(count, values + count * layout_.width);
    }
    put(out_, mode, 1);
    put(out_, kept, 2);
    put_plane(scratch_.zeros.bytes, bit_array_bytes(count));
    if (mode == kSigned) {
      Byte* plane = planes_[sign_plane(layout_)];
      kernels_.take_bits(plane, count, 0x80, scratch_.signs.bytes, plane);
      put_plane(scratch_.signs.bytes, bit_array_bytes(count));
    }
    for (int p = 0; p < layout_.width; ++p) kernels_.drop(scratch_.zeros.bytes, count, planes_[p]);
    put_planes(kept, nullptr);
  }

 private:
  void put_plane(const Byte* plane, std::size_t count, Ahead ahead = {}) {
    encode_plane(kernels_, plane, count, scratch_.tiers, out_, ahead);
  }

  void put_planes(std::size_t count, const Byte* next_block) {
    for (int p = 0; p < layout_.width; ++p) put_plane(planes_[p], count, ahead_of(next_block, layout_, p));
  }

  [[nodiscard]] Mode guess_mode(std::size_t count) const {
    const Sample sample(count, 64);
    const int sign = sign_plane(layout_);
    std::size_t zeros = 0;
    std::size_t negative = 0;
    for (std::size_t i = 0; i < sample.size(); ++i) {
      int any = 0;
      for (int p = 0; p < layout_.width; ++p) any |= planes_[p][sample[i]] & (p == sign ? 0x7f : 0xff);
      zeros += any == 0 ? 1 : 0;
      negative += any == 0 ? planes_[sign][sample[i]] >> 7 : 0;
    }
    if (zeros * kMaskRatio < sample.size()) return kDense;
    return negative * 8 > zeros ? kSigned : kMasked;
  }

  void encode_sparse(const Byte* values, const Byte* base, std::size_t count) {
    std::uint16_t buffer[kBlockValues / kSparseRatio];
    const std::span places(buffer, list_places(count, buffer));
    Byte* gaps = scratch_.spare.bytes;
    std::size_t gap_count = 0;
    std::size_t next = 0;
    for (const std::size_t place : places) {
      for (; place - next >= kLongGap; next += kLongGap) gaps[gap_count++] = kLongGap;
      gaps[gap_count++] = place - next;
      next = place + 1;
    }
    put(out_, kSparse, 1);
    put(out_, places.size(), 2);
    put(out_, gap_count, 2);
    put_plane(gaps, gap_count);

    constexpr decltype(&gather<Byte>) kByWidth[] = {gather<std::uint8_t>, gather<std::uint16_t>,
                                                    gather<std::uint32_t>, gather<std::uint64_t>};
    kByWidth[std::countr_zero<unsigned>(layout_.width)](values, base, places, scratch_.spare.bytes);
    kernels_.split(scratch_.spare.bytes, nullptr, places.size(), layout_, planes_);
    put_planes(places.size(), nullptr);
  }

  // Writes the places of the values that are not 0, and returns how many they are.
  std::size_t list_places(std::size_t count, std::uint16_t* places) {
    Byte* zeros = scratch_.zeros.bytes;
    if (count % 8 != 0) zeros[count / 8] |= 0xff << count % 8;
    std::memset(zeros + bit_array_bytes(count), 0xff, 8);
    const auto present = [zeros](std::size_t first) {
      std::uint64_t word = 0;
      std::memcpy(&word, zeros + first / 8, 8);
      return ~word;
    };
    // Listing the words that hold anything first spares most of the mispredicted branches.
    std::uint16_t words[kBlockValues / 64];
    std::size_t word_count = 0;
    for (std::size_t first = 0; first < count; first += 64) {
      words[word_count] = first;
      word_count += present(first) != 0 ? 1 : 0;
    }
    std::size_t kept = 0;
    for (const std::size_t first : std::span(words, word_count)) {
      for (auto word = present(first); word != 0; word &= word - 1) {
        places[kept++] = first + std::countr_zero(word);
      }
    }
    return kept;
  }

  const Kernels& kernels_;
  const Layout layout_;
  Cursor<Byte>& out_;
  Scratch& scratch_ = thread_scratch();
  Byte* planes_[kMaxValueBytes];
};

// XORs `kept` values into `block` at the places that the gaps give. False if the two do not agree.
template <class Value>
bool scatter(std::span<const Byte> gaps, const Byte* values, std::size_t kept, Byte* block,
             std::size_t count) {
  std::size_t place = 0;
  for (const Byte gap : gaps) {
    place += gap;
    if (gap == kLongGap) continue;
    if (place >= count || kept-- == 0) return false;
    Value change;
    Value value;
    std::memcpy(&change, values, sizeof(Value));
    std::memcpy(&value, block + place * sizeof(Value), sizeof(Value));
    value ^= change;
    std::memcpy(block + place++ * sizeof(Value), &value, sizeof(Value));
    values += sizeof(Value);
  }
  return kept == 0;
}

class BlockDecoder {
 public:
  BlockDecoder(const Kernels& kernels, Layout layout, bool is_delta, Cursor<const Byte>& in)
      : kernels_(kernels), layout_(layout), is_delta_(is_delta), in_(in) {}

  [[nodiscard]] bool decode(Byte* block, std::size_t count) {
    const std::size_t mode = get(in_, 1);
    if (mode == kSparse) return decode_sparse(block, count);
    if (mode > kSparse || !(mode == kDense ? get_planes(count, block) : get_masked(count, mode == kSigned))) {
      return false;
    }
    kernels_.merge(planes_, is_delta_ ? block : nullptr, count, layout_, block);
    return true;
  }

 private:
  const Byte* get_plane(std::size_t count, PlaneBuffer& buffer, Ahead ahead = {}) {
    return decode_plane(kernels_, in_, count, scratch_.tiers, buffer, ahead);
  }

  bool get_planes(std::size_t count, const Byte* block) {
    for (int p = 0; p < layout_.width; ++p) {
      planes_[p] = get_plane(count, scratch_.planes[p], ahead_of(block, layout_, p));
    }
    return std::find(planes_, planes_ + layout_.width, nullptr) == planes_ + layout_.width;
  }

  bool get_masked(std::size_t count, bool has_signs) {
    const std::size_t kept = get(in_, 2);
    const Byte* zeros = get_plane(bit_array_bytes(count), scratch_.zeros);
    const Byte* signs = has_signs ? get_plane(bit_array_bytes(count), scratch_.signs) : nullptr;
    if (kept > count || zeros == nullptr || (has_signs && signs == nullptr)) return false;
    Byte* padded = scratch_.spare.bytes;
    for (int p = 0; p < layout_.width; ++p) {
      const Byte* packed = get_plane(kept, scratch_.spare);
      if (packed == nullptr) return false;
      if (packed != padded) std::memcpy(padded, packed, kept);
      Byte* plane = scratch_.planes[p].bytes;
      if (kernels_.decode_tier(zeros, count, Tier{.bits = 1}, padded, plane, {}) != kept) return false;
      if (has_signs && p == sign_plane(layout_)) kernels_.add_bits(signs, count, 0x80, plane);
      planes_[p] = plane;
    }
    return true;
  }

  bool decode_sparse(Byte* block, std::size_t count) {
    const std::size_t kept = get(in_, 2);
    const std::size_t gap_count = get(in_, 2);
    if (kept > kMaxSparseValues || gap_count > count) return false;
    const Byte* gaps = get_plane(gap_count, scratch_.zeros);
    if (gaps == nullptr || !get_planes(kept, nullptr)) return false;
    kernels_.merge(planes_, nullptr, kept, layout_, scratch_.spare.bytes);
    if (!is_delta_) std::memset(block, 0, count * layout_.width);
    constexpr decltype(&scatter<Byte>) kByWidth[] = {scatter<std::uint8_t>, scatter<std::uint16_t>,
                                                     scatter<std::uint32_t>, scatter<std::uint64_t>};
    return kByWidth[std::countr_zero<unsigned>(layout_.width)]({gaps, gap_count}, scratch_.spare.bytes, kept,
                                                               block, count);
  }

  const Kernels& kernels_;
  const Layout layout_;
  const bool is_delta_;
  Cursor<const Byte>& in_;
  Scratch& scratch_ = thread_scratch();
  const Byte* planes_[kMaxValueBytes] = {};
};

// In 256ths, and at most 23 of them too low.
std::size_t rough_log2(std::size_t number) {
  const std::size_t whole = std::bit_width(number) - 1;
  return 256 * whole + (256 * number >> whole) - 256;
}

// Tiers and noise make a prefix code, so they take no less than the entropy of the bytes.
std::size_t least_bits(const std::uint32_t (&counts)[256]) {
  std::size_t total = 0;
  std::size_t logs = 0;
  for (const std::size_t count : counts) {
    total += count;
    logs += count * (rough_log2(count | (count == 0 ? 1 : 0)) + 23);
  }
  return total == 0 ? 0 : (std::max(total * rough_log2(total), logs) - logs) / 256;
}

std::size_t least_place_bits(std::span<const std::uint32_t> places, std::size_t first, std::size_t count,
                             const Byte* bits) {
  std::uint32_t counts[256] = {};
  if (places.size() * kSparseRatio <= count) {
    for (const std::size_t place : places) {
      ++counts[std::min<std::size_t>(place - first, kLongGap)];
      first = place + 1;
    }
    counts[kLongGap] = 0;
    return least_bits(counts);
  }
  // If half of the mask's bytes show no change, the best code spends a bit on telling those from the rest.
  if (places.size() * 16 > count) return 0;
  std::size_t last = SIZE_MAX;
  for (const std::size_t place : places)
    counts[bits[place / 8]] += std::exchange(last, place / 8) != place / 8 ? 1 : 0;
  return count / 8 + least_bits(counts);
}

}  // namespace

std::size_t least_xor_bytes(const Changed& changed, const Byte* values, const Byte* bits) {
  if (changed.count % 8 != 0) return 0;
  const auto lowest_byte = [&](std::size_t place) {
    return values[place * changed.width] ^ changed.base[place * changed.width];
  };
  std::size_t total = 0;
  auto begin = changed.places.begin();
  for (std::size_t first = 0; first < changed.count; first += kBlockValues) {
    const std::span places(begin, std::lower_bound(begin, changed.places.end(), first + kBlockValues));
    begin += std::ssize(places);
    total += least_place_bits(places, first, std::min(kBlockValues, changed.count - first), bits);
    // A plane that is not constant takes a bit for each byte. The exponent flag moves only the top one.
    const auto differs = [&](std::size_t place) {
      return ((lowest_byte(place) ^ lowest_byte(places[0])) & 0x7f) != 0;
    };
    if (std::ranges::any_of(places, differs)) total += places.size();
  }
  return total / 8;
}

std::optional<std::size_t> float_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                        std::span<const std::byte> base, Layout layout,
                                        std::span<std::byte> out) {
  Cursor<Byte> cursor({reinterpret_cast<Byte*>(out.data()), out.size()});
  put(cursor, layout.width | (layout.exponent ? kExponentFlag : 0), 1);
  BlockEncoder encoder(kernels, layout, cursor);
  for (std::size_t at = 0; at < chunk.size() && cursor.ok(); at += kBlockValues * layout.width) {
    encoder.encode(reinterpret_cast<const Byte*>(chunk.data()) + at,
                   base.empty() ? nullptr : reinterpret_cast<const Byte*>(base.data()) + at,
                   std::min(kBlockValues, (chunk.size() - at) / layout.width));
  }
  if (!cursor.ok()) return {};
  return out.size() - cursor.left();
}

bool float_decode(const Kernels& kernels, std::span<const std::byte> stored, bool is_delta,
                  std::span<std::byte> chunk) {
  Cursor<const Byte> cursor({reinterpret_cast<const Byte*>(stored.data()), stored.size()});
  const std::size_t first = get(cursor, 1);
  const std::size_t width = first & ~kExponentFlag;
  const Layout layout{static_cast<int>(width), (first & kExponentFlag) != 0};
  if (!std::has_single_bit(width) || width > kMaxValueBytes || chunk.size() % width != 0) return false;
  if (layout.exponent && width == 1) return false;
  BlockDecoder decoder(kernels, layout, is_delta, cursor);
  for (std::size_t at = 0; at < chunk.size(); at += kBlockValues * width) {
    const std::size_t count = std::min(kBlockValues, (chunk.size() - at) / width);
    if (!decoder.decode(reinterpret_cast<Byte*>(chunk.data()) + at, count)) return false;
  }
  return cursor.ok() && cursor.left() == 0;
}

}  // namespace keg::codec
