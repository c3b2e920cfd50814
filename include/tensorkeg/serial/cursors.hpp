#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tensorkeg/limits.hpp"
#include "tensorkeg/serial/bytes.hpp"
#include "tensorkeg/serial/kinds.hpp"
#include "tensorkeg/serial/status.hpp"

/// The cursors that a Serializer is given. Each is a few words over a medium, cheap to copy, and every call
/// returns false after recording a failure.
namespace keg::serial {

/// A varint up to this is one byte. A larger one is a prefix, and then a word of 2, 4, 8 or 16 bytes.
inline constexpr std::uint8_t kLargestShortVarint = 250;
template <class Word>
inline constexpr std::uint8_t kVarintPrefix = kLargestShortVarint + std::countr_zero(sizeof(Word));
template <class Word>
using Wider = std::conditional_t<sizeof(Word) == 2, std::uint32_t,
                                 std::conditional_t<sizeof(Word) == 4, std::uint64_t, __uint128_t>>;

inline constexpr const char* kNoRoom = "the buffer is too small: expected room for {} more bytes, found {}";

/// The medium that only measures.
struct Tally {
  std::size_t size = 0;
  /// How many lead to the value that is being measured.
  std::uint32_t pointers = 0;
  [[nodiscard]] KEG_INLINE std::uint64_t position() const noexcept { return size; }
};

/// The medium of bytes in memory. Any other has `position()`, and `put` or `get`.
template <class Byte>
struct Memory {
  explicit Memory(std::span<Byte> bytes) noexcept
      : begin(bytes.data()), at(begin), end(begin + bytes.size()) {}
  Memory(Byte* first, Byte* next, Byte* last) noexcept : begin(first), at(next), end(last) {}
  [[nodiscard]] KEG_INLINE std::uint64_t position() const noexcept { return at - begin; }
  [[nodiscard]] KEG_INLINE std::size_t remaining() const noexcept { return end - at; }
  /// `size` is that of an object, so the sum cannot wrap round.
  [[nodiscard]] KEG_INLINE bool holds(std::size_t size) const noexcept {
    return reinterpret_cast<std::uintptr_t>(at) + size <= reinterpret_cast<std::uintptr_t>(end);
  }

  Byte* begin;
  Byte* at;
  Byte* end;
};

template <class C, class Work>
[[gnu::noinline]] bool run_on_copy(C& cursor, Work work) {
  C local = cursor;
  const bool done = work(local);
  cursor.medium = local.medium;
  return done;
}

template <class Byte>
struct Reached {
  Byte* at;
  bool done;
};

/// The same for a cursor in memory, whose words go to and fro in registers.
template <class C, class Byte, class Work>
[[gnu::noinline]] Reached<Byte> run_on_words(Byte* begin, Byte* at, Byte* end, Status& status,
                                             std::uint32_t depth_left, Work work) {
  C local({begin, at, end}, status, depth_left);
  const bool done = work(local);
  return {local.medium.at, done};
}

/// Runs `work` in a function of its own. Neither side gives away its cursor's address, so both keep theirs in
/// registers.
template <class C, class Work>
KEG_INLINE inline bool out_of_line(C& cursor, Work work) {
  if constexpr (C::kInMemory) {
    auto& memory = cursor.medium;
    const auto reached =
        run_on_words<C>(memory.begin, memory.at, memory.end, cursor.status(), cursor.depth_left(), work);
    memory.at = reached.at;
    return reached.done;
  } else {
    C copy = cursor;
    const bool done = run_on_copy(copy, work);
    cursor.medium = copy.medium;
    return done;
  }
}

template <class W, class Medium>
class Cursor {
 public:
  using Wire = W;
  static constexpr bool kInMemory = kIsA<Medium, Memory>;

  Cursor(Medium start, Status& status, std::uint32_t max_depth) noexcept
      : medium(start), status_(&status), depth_left_(max_depth) {}

  /// Records a failure here, unless there is one already. The arguments are those of a Status.
  KEG_INLINE bool fail(Code code, const char* cause, std::uint64_t first = 0, std::uint64_t second = 0) {
    set_failure(*status_, code, cause, medium.position(), first, second);
    return false;
  }

  /// Goes one container deeper, until `leave`.
  KEG_INLINE bool enter() {
    return depth_left_-- != 0 ||
           fail(Code::kLimit, "containers are nested more deeply than Limits::max_depth");
  }
  KEG_INLINE bool leave() noexcept { return ++depth_left_, true; }

  /// With these, another cursor can carry on from this one.
  [[nodiscard]] KEG_INLINE Status& status() const noexcept { return *status_; }
  [[nodiscard]] KEG_INLINE std::uint32_t depth_left() const noexcept { return depth_left_; }

  Medium medium;

 protected:
  /// Covers a Serializer that returns false and gives no reason.
  KEG_INLINE bool refused(Code code) { return fail(code, "a Serializer refused the value"); }

 private:
  Status* status_;
  std::uint32_t depth_left_;
};

template <class W, class Medium>
class OutCursor : public Cursor<W, Medium> {
 public:
  using Cursor<W, Medium>::Cursor;
  using Cursor<W, Medium>::medium;
  using Cursor<W, Medium>::kInMemory;
  /// True while sizing, when checks can be skipped and no data is looked at.
  static constexpr bool kMeasures = std::is_same_v<Medium, Tally>;

  /// Writes values, one after another.
  template <class... T>
  KEG_INLINE bool operator()(const T&... values) {
    return (value(values) && ...);
  }

  KEG_INLINE bool bytes(const void* data, std::size_t size) {
    if constexpr (kInMemory) {
      if (!has_room(size)) return false;
      copy_bytes(advance(size), data, size);
      return true;
    } else if constexpr (kMeasures) {
      return medium.size += size, true;
    } else {
      return medium.put(data, size) || this->fail(Code::kIo, "the stream did not take all the bytes");
    }
  }

  /// Writes an object's bytes.
  template <class T>
  KEG_INLINE bool image(const T& object) {
    if constexpr (kInMemory) {
      if (!has_room(sizeof object)) return false;
      std::memcpy(advance(sizeof object), &object, sizeof object);
      return true;
    } else {
      return bytes(&object, sizeof object);
    }
  }

  KEG_INLINE bool zeros(std::size_t size) {
    if constexpr (kInMemory) {
      if (!has_room(size)) return false;
      if (size != 0) std::memset(advance(size), 0, size);
    } else {
      for (; size != 0; --size) {
        if (!image(std::byte{0})) return false;
      }
    }
    return true;
  }

  template <class Unsigned>
  KEG_INLINE bool varint(Unsigned number) {
    if (KEG_LIKELY(number <= kLargestShortVarint)) return image(static_cast<std::uint8_t>(number));
    if constexpr (W::kRustScalars) {
      return wide_varint<std::uint16_t>(number);
    } else {
      return out_of_line(*this, [number](OutCursor& out) { return out.wide_varint<std::uint16_t>(number); });
    }
  }

  /// Writes the number of items in a container.
  KEG_INLINE bool count(std::uint64_t number) {
    if constexpr (W::kVarintCounts) {
      return varint(number);
    } else {
      return image(number);
    }
  }

  // For memory only.
  KEG_INLINE bool has_room(std::size_t size) {
    if (KEG_LIKELY(medium.holds(size))) return true;
    return this->fail(Code::kInvalidArgument, kNoRoom, size, medium.remaining());
  }
  KEG_INLINE std::byte* advance(std::size_t size) noexcept {
    return std::exchange(medium.at, medium.at + size);
  }

 private:
  template <class Word, class Unsigned>
  KEG_INLINE bool wide_varint(Unsigned number) {
    if constexpr (sizeof(Word) < sizeof number) {
      if (number != static_cast<Word>(number)) return wide_varint<Wider<Word>>(number);
    }
    return image(std::uint8_t{kVarintPrefix<Word>}) && image(static_cast<Word>(number));
  }

  template <class T>
  KEG_INLINE bool value(const T& value) {
    if constexpr (kind_of<T>() == Kind::kCustom) {
      return this->enter() && (Serializer<T>::write(*this, value) || this->refused(Code::kInvalidArgument)) &&
             this->leave();
    } else {
      return Serializer<T>::write(*this, value);
    }
  }
};

template <class W, class Medium>
class InCursor : public Cursor<W, Medium> {
 public:
  using Cursor<W, Medium>::Cursor;
  using Cursor<W, Medium>::medium;
  using Cursor<W, Medium>::kInMemory;

  /// Reads values, one after another.
  template <class... T>
  KEG_INLINE bool operator()(T&&... values) {
    return (value(values) && ...);
  }

  KEG_INLINE bool bytes(void* data, std::size_t size) {
    if constexpr (kInMemory) {
      if (!has(size)) return false;
      copy_bytes(data, advance(size), size);
      return true;
    } else {
      const std::size_t got = medium.get(data, size);
      return got == size || this->fail(Code::kTruncated, "the stream ends {} bytes too soon", size - got);
    }
  }

  /// Reads an object's bytes.
  template <class T>
  KEG_INLINE bool image(T& object) {
    if constexpr (kInMemory) {
      if (!has(sizeof object)) return false;
      std::memcpy(static_cast<void*>(&object), advance(sizeof object), sizeof object);
      return true;
    } else {
      return bytes(&object, sizeof object);
    }
  }

  KEG_INLINE bool skip(std::size_t size) {
    if constexpr (kInMemory) {
      return has(size) && (advance(size), true);
    } else {
      for (std::byte ignored{}; size != 0; --size) {
        if (!image(ignored)) return false;
      }
      return true;
    }
  }

  template <class Unsigned>
  KEG_INLINE bool varint(Unsigned& number) {
    std::uint8_t first = 0;
    if (!image(first)) return false;
    if (KEG_LIKELY(first <= kLargestShortVarint)) return number = first, true;
    return wide_varint<std::uint16_t>(first, number);
  }

  /// Reads the number of items in a container. It is not checked: see `can_hold`.
  KEG_INLINE bool count(std::uint64_t& number) {
    if constexpr (W::kVarintCounts) {
      return varint(number);
    } else {
      return image(number);
    }
  }

  /// Fails if what remains is known to be less than `count` items of `size` bytes.
  KEG_INLINE bool can_hold([[maybe_unused]] std::uint64_t count, [[maybe_unused]] std::size_t size) {
    if constexpr (kInMemory) {
      if (!KEG_LIKELY(count <= medium.remaining() / size)) {
        return this->fail(Code::kTruncated, "expected {} items, found only {} bytes", count,
                          medium.remaining());
      }
    }
    return true;
  }

  // For memory only.
  KEG_INLINE bool has(std::size_t size) {
    if (KEG_LIKELY(__builtin_constant_p(size) && size <= 4096 ? medium.holds(size)
                                                              : size <= medium.remaining())) {
      return true;
    }
    return this->fail(Code::kTruncated, "expected {} more bytes, found {}", size, medium.remaining());
  }
  KEG_INLINE const std::byte* advance(std::size_t size) noexcept {
    return std::exchange(medium.at, medium.at + size);
  }

 private:
  template <class Word, class Unsigned>
  KEG_INLINE bool wide_varint(std::uint8_t prefix, Unsigned& number) {
    if (Word word = 0; prefix == kVarintPrefix<Word>) return image(word) && (number = word, true);
    if constexpr (sizeof(Word) < sizeof number) {
      return wide_varint<Wider<Word>>(prefix, number);
    } else {
      return this->fail(Code::kCorrupt, "expected a varint of at most {} bytes, found the prefix {}",
                        sizeof number, prefix);
    }
  }

  template <class T>
  KEG_INLINE bool value(T& value) {
    static_assert(!std::is_const_v<T>, "keg: a const value or member cannot be decoded into");
    if constexpr (kind_of<T>() == Kind::kCustom) {
      return this->enter() && (Serializer<T>::read(*this, value) || this->refused(Code::kCorrupt)) &&
             this->leave();
    } else {
      return Serializer<T>::read(*this, value);
    }
  }
};

/// Runs `work` one container deeper. It is not inlined, so this is also where a recursive type recurses.
template <class C, class Work>
KEG_INLINE inline bool nested(C& cursor, Work work) {
  return out_of_line(cursor, [work](C& local) KEG_INLINE { return local.enter() && work(local); });
}

/// Applies the user's `keg_valid`, if there is one.
template <class C, class T>
KEG_INLINE inline bool validate([[maybe_unused]] C& cursor, [[maybe_unused]] const T& value,
                                [[maybe_unused]] Code code) {
  if constexpr (Validated<T> && !requires { requires C::kMeasures; }) {
    if (!keg_valid(value)) return cursor.fail(code, "keg_valid refused the value");
  }
  return true;
}

/// Writes the arguments of a public call.
template <class Out, class... T>
KEG_INLINE inline bool write_arguments(Out& out, const T&... values) {
  static_assert(Out::Wire::kTerminatedStrings ||
                    !((std::is_array_v<T> && std::is_same_v<std::remove_extent_t<T>, char>) || ...),
                "keg: a char array could mean text or bytes. Pass a std::string_view or a std::array");
  return out(values...);
}

}  // namespace keg::serial
