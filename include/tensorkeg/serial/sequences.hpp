#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tensorkeg/serial/algorithm.hpp"
#include "tensorkeg/serial/cursors.hpp"

/// Arrays, vectors and spans, with and without a count.
namespace keg {
namespace serial {

/// The most that is allocated on the word of a count alone. Past it, a container grows as its items arrive.
inline constexpr std::size_t kTrustedBytes = std::size_t{64} << 10;

/// The alignment that Native gives to a sequence of T. A struct's cannot depend on its fields, which may
/// change.
template <class T>
constexpr std::size_t native_alignment() {
  constexpr Kind kKind = kind_of<T>();
  if constexpr (kKind == Kind::kArray) {
    return native_alignment<Item<T>>();
  } else if constexpr (kKind == Kind::kStruct) {
    return 8;
  } else {
    return kKind <= Kind::kEnum      ? sizeof(T)
           : kKind <= Kind::kBitwise ? std::min<std::size_t>(alignof(T), 64)
                                     : 1;
  }
}

/// Items that follow one another. `kCounted` is true for those that follow their count, which Native aligns
/// and, if they are structs, gives one field count between them.
///
/// Aligning to A always adds A bytes: the length of the gap before the items, that gap, and the rest after
/// them. So a value's size does not depend on its position, and its bytes can be decoded at any other.
template <class T, class W, bool kCounted>
class Items {
  static constexpr bool kShareHeader = kCounted && W::kFieldCounts && kind_of<T>() == Kind::kStruct;
  static constexpr std::size_t kAlignment = kCounted && W::kAlignedItems ? native_alignment<T>() : 1;
  static constexpr std::size_t kPadding = kAlignment > 1 ? kAlignment : 0;
  static constexpr bool kImages = [] {
    if constexpr (kShareHeader) {
      return Serializer<T>::template has_image_fields<T, W>();
    } else {
      return is_image<T, W>();
    }
  }();

 public:
  /// Writes the items, after their count if they have one.
  template <class Out, class R>
  KEG_INLINE static bool write(Out& out, const R& range) {
    if constexpr (kCounted && kImages && Contiguous<R> && Out::kInMemory) {
      const std::size_t count = std::size(range);
      const bool is_short = kPadding != 0 ? count - 1 < kLargestShortVarint : count <= kLargestShortVarint;
      if (KEG_LIKELY(!W::kVarintCounts || is_short)) return write_at_once(out, std::data(range), count);
      return out_of_line(out, [items = std::span<const T>(std::data(range), count)](Out& local) {
        return write_in_parts(local, items);
      });
    } else {
      return write_in_parts(out, range);
    }
  }

  /// Makes `range` hold `count` items. One that cannot be resized or pointed elsewhere must have that many.
  template <class In, class R>
  KEG_INLINE static bool read(In& in, R& range, std::uint64_t count) {
    static_assert(!View<R> || In::kInMemory,
                  "keg: a view cannot point into a stream. Decode a vector or a string");
    static_assert(
        !View<R> || kImages,
        "keg: in this encoding these items differ from their bytes in memory, so a span cannot point at "
        "them. Decode a vector");
    if constexpr (!Resizable<R> && !(View<R> && std::is_default_constructible_v<R>)) {
      if (count != std::size(range)) {
        return in.fail(Code::kMismatch, "expected {} items, found {}", std::size(range), count);
      }
    }
    if constexpr (kPadding != 0) {
      if (!KEG_LIKELY(count != 0)) return clear(range), true;
    }
    std::uint8_t fields = 0;
    if constexpr (kShareHeader) {
      if (!Serializer<T>::read_header(in, fields)) return false;
      if (fields == 0) return in.fail(Code::kCorrupt, "the items of a sequence have no fields");
    }
    if constexpr (kImages && Contiguous<R>) {
      bool is_current = true;
      if constexpr (kShareHeader) is_current = fields == Serializer<T>::kCount;
      if constexpr (In::kInMemory) {
        if (is_current) return read_from_memory(in, range, count);
      } else {
        if (is_current) return padded(in, [&] { return read_from_stream(in, range, count); });
      }
    }
    if constexpr (View<R>) {
      return in.fail(Code::kMismatch, "the structs have only {} fields, so a span cannot point at them",
                     fields);
    } else if constexpr (kImages && Contiguous<R> && !kShareHeader) {
      return false;
    } else {
      return padded(in, [&]() KEG_INLINE {
        return nested(in, [&range, count, fields](In& local)
                              KEG_INLINE { return read_each(local, range, count, fields); });
      });
    }
  }

 private:
  KEG_INLINE static std::size_t gap_after(std::uint64_t position) { return ~position & (kAlignment - 1); }

  template <class Out, class R>
  KEG_INLINE static bool write_in_parts(Out& out, const R& range) {
    if (kCounted && !out.count(std::size(range))) return false;
    if (kPadding != 0 && std::empty(range)) return true;
    if constexpr (kShareHeader) {
      if (!Serializer<T>::write_header(out)) return false;
    }
    if constexpr (kPadding != 0) {
      const std::size_t gap = gap_after(out.medium.position());
      return out.image(static_cast<std::uint8_t>(gap)) && out.zeros(gap) && write_bare(out, range) &&
             out.zeros(kPadding - 1 - gap);
    } else {
      return write_bare(out, range);
    }
  }

  /// The same bytes, for a count of fixed width, with one check of the room.
  KEG_INLINE static bool write_at_once(auto& out, const T* items, std::size_t count) {
    using Count = std::conditional_t<W::kVarintCounts, std::uint8_t, std::uint64_t>;
    constexpr std::size_t kHead = sizeof(Count) + (kShareHeader ? 1 : 0);
    const std::size_t size = count * sizeof(T);
    if (!out.has_room(kHead + kPadding + size)) return false;
    const std::size_t gap = gap_after(out.medium.position() + kHead);
    std::byte* at = out.advance(kHead + kPadding + size);
    const auto stored_count = static_cast<Count>(count);
    std::memcpy(at, &stored_count, sizeof stored_count);
    if constexpr (kShareHeader) at[kHead - 1] = std::byte{Serializer<T>::kCount};
    at += kHead;
    if constexpr (kPadding != 0) {
      std::memset(at + size, 0, kPadding);
      const std::array<std::uint64_t, 8> gap_then_zeros{gap};
      std::memcpy(at, gap_then_zeros.data(), kPadding);
      at += 1 + gap;
    }
    copy_bytes(at, items, size);
    return true;
  }

  template <class Out, class R>
  KEG_INLINE static bool write_bare(Out& out, const R& range) {
    if constexpr (kImages && Contiguous<R>) {
      return out.bytes(std::data(range), std::size(range) * sizeof(T));
    } else {
      return nested(out, [&range](Out& local) KEG_INLINE {
        for (const T& item : range) {
          if constexpr (kShareHeader) {
            if (!Serializer<T>::write_fields(local, item)) return false;
          } else if (!local(item)) {
            return false;
          }
        }
        return true;
      });
    }
  }

  template <class R>
  KEG_INLINE static void clear([[maybe_unused]] R& range) {
    if constexpr (Resizable<R>) {
      range.clear();
    } else if constexpr (View<R> && std::is_default_constructible_v<R>) {
      range = {};
    }
  }

  KEG_INLINE static bool is_gap(auto& in, std::size_t gap) {
    return KEG_LIKELY(gap < kAlignment) ||
           in.fail(Code::kCorrupt, "expected a gap below {}, found {}", kAlignment, gap);
  }

  KEG_INLINE static bool padded([[maybe_unused]] auto& in, auto read_items) {
    if constexpr (kPadding != 0) {
      std::uint8_t gap = 0;
      return in.image(gap) && is_gap(in, gap) && in.skip(gap) && read_items() && in.skip(kPadding - 1 - gap);
    } else {
      return read_items();
    }
  }

  template <class In, class R>
  KEG_INLINE static bool read_from_memory(In& in, R& range, std::uint64_t count) {
    const std::size_t size = count * sizeof(T);
    const bool is_small = W::kVarintCounts && count <= kLargestShortVarint;
    if (!KEG_LIKELY(is_small && in.medium.holds(size + kPadding))) {
      if (!in.can_hold(count, sizeof(T)) || (kPadding != 0 && !in.has(size + kPadding))) return false;
    }
    const std::byte* items = in.medium.at;
    if constexpr (kPadding != 0) {
      const auto gap = static_cast<std::size_t>(*items);
      if (!is_gap(in, gap)) return false;
      items += 1 + gap;
    }
    if constexpr (View<R>) {
      if (count != 0 && reinterpret_cast<std::uintptr_t>(items) % alignof(T) != 0) {
        return in.fail(
            Code::kInvalidArgument,
            "the items are not aligned to {} bytes, so a span cannot point at them: decode a vector",
            alignof(T));
      }
      range = R(count == 0 ? nullptr : reinterpret_cast<const T*>(items), count);
    } else {
      if constexpr (Resizable<R>) {
        if (!KEG_LIKELY(range.size() == count)) range.resize(count);
      }
      copy_bytes(std::data(range), items, size);
    }
    in.advance(size + kPadding);
    return true;
  }

  template <class In, class R>
  static bool read_from_stream(In& in, R& range, std::uint64_t count) {
    if constexpr (Resizable<R>) {
      if (range.size() > count) range.resize(count);
      for (std::size_t done = 0; done < count; done = range.size()) {
        const std::size_t step = std::max({done, range.size() - done, kTrustedBytes / sizeof(T) + 1});
        range.resize(done + std::min<std::uint64_t>(step, count - done));
        if (!in.bytes(range.data() + done, (range.size() - done) * sizeof(T))) return false;
      }
      return true;
    } else {
      return in.bytes(std::data(range), count * sizeof(T));
    }
  }

  /// Reads into the items that are there, so that they keep their memory, and adds the others.
  template <class In, class R>
  KEG_INLINE static bool read_each(In& in, R& range, std::uint64_t count,
                                   [[maybe_unused]] std::size_t fields) {
    if constexpr (Resizable<R>) {
      if (!in.can_hold(count, 1)) return false;
      if (range.size() > count) range.resize(count);
      if constexpr (requires { range.reserve(count); }) {
        range.reserve(std::min<std::uint64_t>(count, kTrustedBytes / sizeof(T)));
      }
    }
    const std::size_t kept = std::size(range);
    auto next = std::begin(range);
    for (std::size_t i = 0; i < count; ++i, ++next) {
      if constexpr (Resizable<R>) {
        if (i >= kept) range.emplace_back(), next = std::prev(range.end());
      }
      if constexpr (kShareHeader) {
        if (!Serializer<T>::read_fields(in, *next, fields)) return false;
      } else if constexpr (std::is_same_v<T, bool>) {
        bool bit = false;
        if (!in(bit)) return false;
        *next = bit;
      } else if (!in(*next)) {
        return false;
      }
    }
    return true;
  }
};

template <class T>
struct Builtin<T, Kind::kArray> {
  static constexpr Kind kKind = Kind::kArray;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const T& array) {
    if constexpr (is_image<T, typename Out::Wire>()) {
      return out.image(array);
    } else {
      return Items<Item<T>, typename Out::Wire, false>::write(out, array);
    }
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& array) {
    if constexpr (is_image<T, typename In::Wire>()) {
      return in.image(array);
    } else {
      return Items<Item<T>, typename In::Wire, false>::read(in, array, std::size(array));
    }
  }
};

template <class T>
struct Builtin<T, Kind::kSequence> {
  static constexpr Kind kKind = Kind::kSequence;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const T& range) {
    static_assert(!std::is_empty_v<Item<T>>,
                  "keg: the items of a sequence must hold data, or nothing would bound their count");
    return Items<Item<T>, typename Out::Wire, true>::write(out, range);
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& range) {
    std::uint64_t count = 0;
    return in.count(count) && Items<Item<T>, typename In::Wire, true>::read(in, range, count);
  }
};

template <class R>
struct Raw {
  R range;
  std::uint64_t count;
};

}  // namespace serial

/// `count` items that are written and read with no count before them. Reading resizes a vector or points a
/// `span<const T>` into the input, once `count` has been checked against the input, and fills any other
/// range. The result refers to `range`, unless that is a temporary.
template <class R>
[[nodiscard]] serial::Raw<R> raw(R&& range, std::uint64_t count) {
  return {std::forward<R>(range), count};
}

/// The same, for as many items as `range` has now.
template <class R>
[[nodiscard]] serial::Raw<R> raw(R&& range) {
  const std::size_t count = std::size(range);
  return {std::forward<R>(range), count};
}

template <class R>
struct Serializer<serial::Raw<R>> {
  template <class Out>
  KEG_INLINE static bool write(Out& out, const serial::Raw<R>& raw) {
    if (!Out::kMeasures && raw.count != std::size(raw.range)) {
      return out.fail(Code::kInvalidArgument, "expected {} raw items, found {}", raw.count,
                      std::size(raw.range));
    }
    return serial::Items<serial::Item<R>, typename Out::Wire, false>::write(out, raw.range);
  }

  template <class In>
  KEG_INLINE static bool read(In& in, serial::Raw<R>& raw) {
    return serial::Items<serial::Item<R>, typename In::Wire, false>::read(in, raw.range, raw.count);
  }
};

}  // namespace keg
