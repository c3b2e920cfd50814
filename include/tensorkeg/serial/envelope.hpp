#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkeg/serial.hpp"
#include "tensorkeg/serial/crc32c.hpp"
#include "tensorkeg/serial/fingerprint.hpp"

/// A value between a header, with its version and the fingerprint of its type, and a checksum. Like
/// serial.hpp, this needs no library.
namespace keg {
namespace serial {

template <class T>
struct Sealed {
  T value;
};

struct EnvelopeHeader {
  static constexpr std::uint32_t kMagic = 0x45474bd3;  // "\xd3KGE"
  std::uint32_t magic;
  std::uint32_t version;
  std::uint64_t fingerprint;
  std::uint64_t size;
};

/// Bytes that have come from a stream. It is not a `Memory`, so that no view can point into them.
struct Drained {
  std::size_t get(void* data, std::size_t size) {
    size = std::min(size, left.size());
    copy_bytes(data, left.data(), size);
    left = left.subspan(size);
    done += size;
    return size;
  }
  [[nodiscard]] std::uint64_t position() const noexcept { return done; }
  [[nodiscard]] std::size_t remaining() const noexcept { return left.size(); }

  std::span<const std::byte> left;
  std::uint64_t done;
};

template <class T>
class Envelope {
 public:
  template <class Out>
  static bool write(Out& out, const T& value) {
    using W = typename Out::Wire;
    EnvelopeHeader header{EnvelopeHeader::kMagic, version_of<T>(), kFingerprint<T, W>, 0};
    if constexpr (Out::kMeasures) {
      return out.image(header) && out(value) && out.image(std::uint32_t{0});
    } else if constexpr (Out::kInMemory) {
      std::byte* const start = out.medium.at;
      if (!out.image(header) || !out(value)) return false;
      header.size = static_cast<std::uint64_t>(out.medium.at - start) - sizeof header;
      std::memcpy(start, &header, sizeof header);
      return out.image(crc32c({start, out.medium.at}));
    } else {
      // The bytes start at the same place in a line of 64, so that Native aligns them as it would in place.
      const auto skew = static_cast<std::size_t>(out.medium.position() % 64);
      OutCursor<W, Tally> tally({skew}, out.status(), out.depth_left());
      if (!write(tally, value)) return false;
      std::vector<std::byte> bytes(tally.medium.size);
      OutCursor<W, Memory<std::byte>> memory(Memory<std::byte>(bytes), out.status(), out.depth_left());
      return memory.zeros(skew) && write(memory, value) &&
             out.bytes(bytes.data() + skew, bytes.size() - skew);
    }
  }

  template <class In>
  static bool read(In& in, T& value) {
    EnvelopeHeader header{};
    if (!in.image(header.magic)) return false;
    if (header.magic != EnvelopeHeader::kMagic)
      return in.fail(Code::kUnknownFormat, "the bytes have no envelope");
    if (!in.image(header.version) || !in.image(header.fingerprint) || !in.image(header.size)) return false;
    const std::uint64_t offset = in.medium.position();

    std::conditional_t<In::kInMemory, std::span<const std::byte>, std::vector<std::byte>> bytes;
    std::uint32_t stored = 0;
    if (!Items<std::byte, typename In::Wire, false>::read(in, bytes, header.size) || !in.image(stored))
      return false;
    const std::uint32_t found = crc32c(bytes, crc32c(std::as_bytes(std::span(&header, 1))));
    if (found != stored) return in.fail(Code::kCorrupt, "expected the crc32c {}, found {}", stored, found);

    if constexpr (In::kInMemory) {
      In inside = in;
      inside.medium.at = in.medium.begin + offset;
      inside.medium.end = inside.medium.at + bytes.size();
      return open(inside, header, value);
    } else {
      InCursor<typename In::Wire, Drained> inside({bytes, offset}, in.status(), in.depth_left());
      return open(inside, header, value);
    }
  }

  /// Reads checked bytes as the version that they have, and upgrades the value.
  template <class In>
  static bool open(In& in, const EnvelopeHeader& header, T& value) {
    expect_sound_versions<T>();
    if constexpr (Upgraded<T>) {
      if (header.version < version_of<T>()) {
        using Previous = typename History<T>::Previous;
        Previous old{};
        if (!Envelope<Previous>::open(in, header, old)) return false;
        value = History<T>::upgrade(std::move(old));
        return validate(in, value, Code::kCorrupt);
      }
    }
    if (header.version != version_of<T>()) {
      return in.fail(Code::kMismatch, "expected version {}, found version {}, with no upgrade from it",
                     version_of<T>(), header.version);
    }
    if (header.fingerprint != kFingerprint<T, typename In::Wire>) {
      return in.fail(Code::kMismatch,
                     "version {} was written from another type or in another encoding: a struct that changes "
                     "needs a new kVersion, and its old form as Previous",
                     header.version);
    }
    return out_of_line(in, [&value](In& local) KEG_INLINE { return local(value); }) &&
           (in.medium.remaining() == 0 ||
            in.fail(Code::kCorrupt, "{} bytes follow the value in its envelope", in.medium.remaining()));
  }
};

}  // namespace serial

/// Stands for `value` in an envelope, in any call and encoding:
///
///     std::vector<std::byte> bytes = keg::encode<keg::wire::Plugin>(keg::sealed(state));
///     keg::decode_into<keg::wire::Plugin>(bytes, keg::sealed(state));
///
/// Reading checks the checksum, the version and the type before it touches `value`, and upgrades an older
/// version: see `History`.
///
/// Lifetime: the result refers to `value`, unless that is a temporary.
/// Fails:    with kUnknownFormat if there is no envelope, kCorrupt if the checksum fails, and kMismatch for
///           another type, encoding or version.
template <class T>
[[nodiscard]] serial::Sealed<T> sealed(T&& value) {
  return {std::forward<T>(value)};
}

/// Whether the bytes begin as an envelope does. It tells new data from what was written without one.
[[nodiscard]] inline bool is_sealed(const void* bytes, std::size_t size) noexcept {
  constexpr std::uint32_t kMagic = serial::EnvelopeHeader::kMagic;
  return size >= sizeof kMagic && std::memcmp(bytes, &kMagic, sizeof kMagic) == 0;
}

template <class T>
struct Serializer<serial::Sealed<T>> {
  using Envelope = serial::Envelope<std::remove_cvref_t<T>>;
  static bool write(auto& out, const serial::Sealed<T>& sealed) { return Envelope::write(out, sealed.value); }
  static bool read(auto& in, serial::Sealed<T>& sealed) { return Envelope::read(in, sealed.value); }
};

}  // namespace keg
