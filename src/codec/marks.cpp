#include "codec/marks.hpp"

#include <algorithm>
#include <cstring>

namespace keg::codec {
namespace {

// In the mode, beside the number of low bits: the places are those of the values that have not changed.
constexpr std::size_t kInverted = 0x80;
constexpr std::size_t kMostLowBits = 20;

void invert(std::uint64_t* words, std::size_t count) {
  for (std::size_t i = 0; i < words_for(count); ++i) words[i] = ~words[i];
}

void clear_spare_bits(std::uint64_t* words, std::size_t count) {
  if (count % 64 != 0) words[count / 64] &= (std::uint64_t{1} << count % 64) - 1;
}

// One more low bit costs each gap a bit, and halves its unary part. For gaps at random, that pays from a mean
// of about 2^(bits + 1) - 1/2 on.
int low_bits_for(std::span<const std::uint32_t> places) {
  int bits = 0;
  while (!places.empty() && 8 * (std::uint64_t{places.back()} + 1) > places.size() * ((17 << bits) + 4))
    ++bits;
  return bits;
}

}  // namespace

void put_varint(Cursor<Byte>& out, std::uint32_t number) {
  for (; number >= 0x80; number >>= 7) put(out, number | 0x80, 1);
  put(out, number, 1);
}

std::uint32_t get_varint(Cursor<const Byte>& in) {
  std::uint64_t number = 0;
  for (int shift = 0; shift < 35; shift += 7) {
    const std::uint64_t byte = get(in, 1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80 && number <= UINT32_MAX) return number;
    if (byte < 0x80) break;
  }
  static_cast<void>(in.take(SIZE_MAX));
  return 0;
}

void put_sized(Cursor<Byte>& out, const Byte* bytes, std::size_t size) {
  put_varint(out, size);
  if (Byte* to = out.take(size)) std::memcpy(to, bytes, size);
}

std::span<const Byte> get_sized(Cursor<const Byte>& in) {
  const std::size_t size = get_varint(in);
  const Byte* bytes = in.take(size);
  return {bytes, bytes != nullptr ? size : 0};
}

std::span<const Byte> with_zeros(std::span<const Byte> bytes) {
  thread_local Room<Byte> room;
  Byte* copy = room.get(bytes.size());
  std::fill_n(std::copy(bytes.begin(), bytes.end(), copy), 16, 0);
  return {copy, bytes.size()};
}

std::span<const std::uint64_t> changed_bits(const Kernels& kernels, const Byte* values, const Byte* base,
                                            std::size_t count, int width, std::size_t& found) {
  thread_local Room<std::uint64_t> room;
  std::uint64_t* words = room.get(words_for(count));
  words[count / 64] = 0;
  found = count - kernels.find_zeros(values, base, count, width, 0xff, reinterpret_cast<Byte*>(words));
  invert(words, count);
  clear_spare_bits(words, count);
  return {words, words_for(count)};
}

std::span<const std::uint32_t> changed_places(const Kernels& kernels, const Byte* values, const Byte* base,
                                              std::size_t count, int width, const Byte** bits) {
  thread_local Room<std::uint32_t> room;
  std::size_t found = 0;
  const std::uint64_t* words = changed_bits(kernels, values, base, count, width, found).data();
  if (bits != nullptr) *bits = reinterpret_cast<const Byte*>(words);
  std::uint32_t* places = room.get(found);
  return {places, kernels.changes.list_ones(words, count, places)};
}

void put_marks(const Kernels& kernels, std::span<const std::uint32_t> places, std::size_t count,
               Cursor<Byte>& out) {
  thread_local Room<std::uint32_t> others;
  thread_local Room<Byte> coded;
  const bool inverts = 2 * places.size() > count;
  if (inverts) {
    auto* words = reinterpret_cast<std::uint64_t*>(coded.get(8 * words_for(count)));
    std::fill_n(words, words_for(count), 0);
    for (const std::uint32_t place : places) words[place / 64] |= std::uint64_t{1} << place % 64;
    invert(words, count);
    clear_spare_bits(words, count);
    std::uint32_t* list = others.get(count - places.size());
    places = {list, kernels.changes.list_ones(words, count, list)};
  }
  const int bits = low_bits_for(places);
  Byte* bytes = coded.get(((count >> bits) + places.size() * (bits + 1)) / 8);
  put(out, bits | (inverts ? kInverted : 0), 1);
  put_sized(out, bytes, kernels.changes.put_gaps(places, bits, bytes));
}

bool Marks::parse(Cursor<const Byte>& in) {
  mode_ = get(in, 1);
  gaps_ = get_sized(in);
  return in.ok() && (mode_ & ~kInverted) <= kMostLowBits;
}

void Marks::decode(const Kernels& kernels, std::size_t count, std::uint64_t* words) const {
  const int bits = static_cast<int>(mode_ & ~kInverted);
  std::fill_n(words, words_for(count), 0);
  // With no low bits, the gaps are the bit array itself.
  if (bits == 0)
    std::copy_n(gaps_.begin(), std::min(gaps_.size(), bit_array_bytes(count)),
                reinterpret_cast<Byte*>(words));
  if (bits != 0) kernels.changes.take_gaps(with_zeros(gaps_), bits, count, words);
  if ((mode_ & kInverted) != 0) invert(words, count);
  clear_spare_bits(words, count);
}

}  // namespace keg::codec
