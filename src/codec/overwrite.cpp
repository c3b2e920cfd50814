#include <algorithm>
#include <bit>
#include <cstring>

#include "codec/changes.hpp"
#include "codec/floats.hpp"
#include "codec/marks.hpp"

namespace keg::codec {
namespace {

// Moves values between their places in a chunk and a list.
template <std::size_t kWidth, bool kToList>
void move_values(std::span<const std::uint32_t> places, const std::byte* from, std::byte* to) {
  for (std::size_t i = 0; i < places.size(); ++i)
    std::memcpy(to + (kToList ? i : places[i]) * kWidth, from + (kToList ? places[i] : i) * kWidth, kWidth);
}

template <bool kToList>
void move_values(int width, std::span<const std::uint32_t> places, const std::byte* from, std::byte* to) {
  constexpr decltype(&move_values<1, kToList>) kByWidth[] = {
      move_values<1, kToList>, move_values<2, kToList>, move_values<4, kToList>, move_values<8, kToList>};
  kByWidth[std::countr_zero<unsigned>(width)](places, from, to);
}

}  // namespace

std::optional<std::size_t> overwrite_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                            std::span<const std::byte> base, Layout layout,
                                            std::span<std::byte> out) {
  const std::size_t count = chunk.size() / layout.width;
  const std::span places = changed_places(kernels, reinterpret_cast<const Byte*>(chunk.data()),
                                          reinterpret_cast<const Byte*>(base.data()), count, layout.width);
  if (count - places.size() <= count / 16) return {};
  Cursor<Byte> cursor({reinterpret_cast<Byte*>(out.data()), out.size()});
  put(cursor, layout.width, 1);
  put_marks(kernels, places, count, cursor);
  if (!cursor.ok()) return {};

  thread_local Room<std::byte> room;
  const std::span values(room.get(places.size() * layout.width), places.size() * layout.width);
  move_values<true>(layout.width, places, chunk.data(), values.data());
  // The values are as they are if they take all their bytes, so their code has to be shorter.
  const std::span<std::byte> rest = out.last(cursor.left());
  std::optional<std::size_t> size;
  if (!values.empty())
    size = float_encode(kernels, values, {}, layout, rest.first(std::min(rest.size(), values.size() - 1)));
  if (!size && values.size() > rest.size()) return {};
  if (!size) std::memcpy(rest.data(), values.data(), values.size());
  return out.size() - rest.size() + size.value_or(values.size());
}

bool overwrite_decode(const Kernels& kernels, std::span<const std::byte> stored, std::span<std::byte> chunk,
                      std::byte* touched) {
  Cursor<const Byte> in({reinterpret_cast<const Byte*>(stored.data()), stored.size()});
  const std::size_t width = get(in, 1);
  Marks marks;
  if (!std::has_single_bit(width) || width > kMaxValueBytes || chunk.size() % width != 0 || !marks.parse(in))
    return false;

  thread_local Room<std::uint64_t> bit_room;
  thread_local Room<std::uint32_t> place_room;
  thread_local Room<std::byte> value_room;
  const std::size_t count = chunk.size() / width;
  std::uint64_t* words = bit_room.get(words_for(count));
  std::uint32_t* list = place_room.get(count);
  marks.decode(kernels, count, words);
  const std::span places(list, kernels.changes.list_ones(words, count, list));

  std::span<const std::byte> values = stored.last(in.left());
  if (const std::size_t size = places.size() * width; values.size() != size) {
    const std::span decoded(value_room.get(size), size);
    if (values.size() > size || !float_decode(kernels, values, false, decoded)) return false;
    values = decoded;
  }
  move_values<false>(static_cast<int>(width), places, values.data(), chunk.data());
  if (touched == nullptr) return true;
  for (const std::size_t place : places) std::memset(touched + place * width, 0xff, width);
  return true;
}

}  // namespace keg::codec
