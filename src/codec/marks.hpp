#pragma once

#include <cstdint>
#include <memory>

#include "codec/plane.hpp"

// Which of some values have changed, to and from its stored form. docs/format-codecs.md gives the bits.
namespace keg::codec {

/// Padded memory that a thread keeps for its next chunk. What is never used costs nothing.
template <class T>
class Room {
 public:
  T* get(std::size_t count) {
    if (count + kPadding > size_)
      items_ = std::make_unique_for_overwrite<T[]>(size_ = count + count / 2 + kPadding);
    return items_.get();
  }

 private:
  std::unique_ptr<T[]> items_;
  std::size_t size_ = 0;
};

constexpr std::size_t words_for(std::size_t bits) { return (bits + 63) / 64; }

/// Past the end or past 32 bits, the cursor fails.
void put_varint(Cursor<Byte>& out, std::uint32_t number);
std::uint32_t get_varint(Cursor<const Byte>& in);

/// A varint and that many bytes.
void put_sized(Cursor<Byte>& out, const Byte* bytes, std::size_t size);
std::span<const Byte> get_sized(Cursor<const Byte>& in);
/// The same bytes, with zeros after them. They last until this thread's next call.
std::span<const Byte> with_zeros(std::span<const Byte> bytes);

/// A bit for each of `count` values that differs from that of `base`, or from 0 if that is null, and in
/// `found` how many are set. They last until this thread's next call.
std::span<const std::uint64_t> changed_bits(const Kernels& kernels, const Byte* values, const Byte* base,
                                            std::size_t count, int width, std::size_t& found);
/// The same as a list. `bits` gets the bits too.
std::span<const std::uint32_t> changed_places(const Kernels& kernels, const Byte* values, const Byte* base,
                                              std::size_t count, int width, const Byte** bits = nullptr);

/// Appends rising places, each below `count`.
void put_marks(const Kernels& kernels, std::span<const std::uint32_t> places, std::size_t count,
               Cursor<Byte>& out);

/// Such places as they are stored.
class Marks {
 public:
  /// False if the input is not valid.
  [[nodiscard]] bool parse(Cursor<const Byte>& in);
  /// Fills the words of a bit array of any `count`.
  void decode(const Kernels& kernels, std::size_t count, std::uint64_t* words) const;

 private:
  std::size_t mode_ = 0;
  std::span<const Byte> gaps_;
};

}  // namespace keg::codec
