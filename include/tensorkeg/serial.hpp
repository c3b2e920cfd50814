#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "tensorkeg/limits.hpp"
#include "tensorkeg/serial/maps.hpp"
#include "tensorkeg/serial/scalars.hpp"
#include "tensorkeg/serial/sequences.hpp"
#include "tensorkeg/serial/status.hpp"
#include "tensorkeg/serial/strings.hpp"
#include "tensorkeg/serial/structs.hpp"
#include "tensorkeg/serial/wire.hpp"
#include "tensorkeg/serial/wrappers.hpp"

/// Typed values to bytes and back, in one of the encodings of `keg::wire`. This header needs no library.
///
/// Lifetime: a decoded string_view, `span<const T>` or `const char*` points into the input.
/// Threads:  the calls share no state.
/// Throws:   Error. The `try_` calls throw nothing. After a failure, what was being written or decoded into
///           is valid but unspecified.
namespace keg {

/// Writes values one after another into the caller's buffer, which must outlive it. The first failure sticks:
/// later calls fail in the same way.
template <class W = wire::Native>
class Encoder {
 public:
  explicit Encoder(std::span<std::byte> buffer, const Limits& limits = {}) noexcept
      : memory_(buffer), max_depth_(limits.max_depth) {}
  Encoder(void* buffer, std::size_t size) noexcept
      : Encoder(std::span(static_cast<std::byte*>(buffer), size)) {}

  template <class... T>
  void write(const T&... values) {
    if (!run(values...)) status_.check();
  }
  template <class... T>
  [[nodiscard]] bool try_write(const T&... values) noexcept {
    return serial::catching(status_, position(), [&] { return run(values...); });
  }

  /// Passes over `size` bytes for the caller to fill, as with cudaMemcpy. Null on failure.
  [[nodiscard]] std::byte* try_claim(std::size_t size) noexcept {
    if (status_ && size > memory_.remaining()) {
      serial::set_failure(status_, Code::kInvalidArgument, serial::kNoRoom, position(), size,
                          memory_.remaining());
    }
    return status_ ? std::exchange(memory_.at, memory_.at + size) : nullptr;
  }

  /// The number of bytes written.
  [[nodiscard]] std::size_t position() const noexcept { return memory_.position(); }
  [[nodiscard]] const Status& status() const noexcept { return status_; }

 private:
  template <class... T>
  bool run(const T&... values) {
    serial::OutCursor<W, serial::Memory<std::byte>> out(memory_, status_, max_depth_);
    if (!status_ || !serial::write_arguments(out, values...)) return false;
    memory_.at = out.medium.at;
    return true;
  }

  serial::Memory<std::byte> memory_;
  std::uint32_t max_depth_;
  Status status_;
};

/// Reads values one after another from bytes that must outlive it. The first failure sticks: later calls fail
/// in the same way. Containers that are read into keep their memory where they can.
template <class W = wire::Native>
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes, const Limits& limits = {}) noexcept
      : memory_(bytes), max_depth_(limits.max_depth) {}
  Decoder(const void* bytes, std::size_t size) noexcept
      : Decoder(std::span(static_cast<const std::byte*>(bytes), size)) {}
  explicit Decoder(std::vector<std::byte>&& temporary, const Limits& limits = {}) = delete;

  template <class... T>
  void read(T&&... values) {
    if (!run(values...)) status_.check();
  }
  template <class T>
  [[nodiscard]] T read() {
    T value{};
    read(value);
    return value;
  }
  template <class... T>
  [[nodiscard]] bool try_read(T&&... values) noexcept {
    return serial::catching(status_, position(), [&] { return run(values...); });
  }

  /// The number of bytes read.
  [[nodiscard]] std::size_t position() const noexcept { return memory_.position(); }
  [[nodiscard]] std::size_t remaining() const noexcept { return memory_.remaining(); }
  [[nodiscard]] const Status& status() const noexcept { return status_; }

 private:
  template <class... T>
  bool run(T&... values) {
    serial::InCursor<W, serial::Memory<const std::byte>> in(memory_, status_, max_depth_);
    if (!status_ || !in(values...)) return false;
    memory_.at = in.medium.at;
    return true;
  }

  serial::Memory<const std::byte> memory_;
  std::uint32_t max_depth_;
  Status status_;
};

/// The exact number of bytes that `encode` gives. It reads no string or array, and so does not check them.
template <class W = wire::Native, class... T>
[[nodiscard]] std::size_t encoded_size(const T&... values) {
  Status status;
  serial::OutCursor<W, serial::Tally> out({}, status, std::numeric_limits<std::uint32_t>::max());
  if (!serial::write_arguments(out, values...)) status.check();
  return out.medium.size;
}

/// Writes the values at the start of `buffer`, and returns their size. Fails with kInvalidArgument if they do
/// not fit.
template <class W = wire::Native, class... T>
std::size_t encode_into(std::span<std::byte> buffer, const T&... values) {
  Encoder<W> out(buffer);
  out.write(values...);
  return out.position();
}

template <class W = wire::Native, class... T>
Status try_encode_into(std::span<std::byte> buffer, const T&... values) noexcept {
  Encoder<W> out(buffer);
  return out.try_write(values...) ? Status() : out.status();
}

/// The values, one after another.
template <class W = wire::Native, class... T>
[[nodiscard]] std::vector<std::byte> encode(const T&... values) {
  std::vector<std::byte> bytes(keg::encoded_size<W>(values...));
  keg::encode_into<W>(bytes, values...);
  return bytes;
}

namespace serial {

template <class W>
Status finish(const Decoder<W>& in) noexcept {
  if (in.remaining() == 0) return {};
  return {Code::kCorrupt, "{} bytes follow the value: use a Decoder to read more than one, or to ignore them",
          in.position(), in.remaining()};
}

}  // namespace serial

/// Decodes a value that fills `bytes`. Bytes left over are a failure, with kCorrupt.
template <class W = wire::Native, class T>
void decode_into(std::span<const std::byte> bytes, T&& value, const Limits& limits = {}) {
  Decoder<W> in(bytes, limits);
  in.read(value);
  serial::finish(in).check();
}

template <class W = wire::Native, class T>
Status try_decode_into(std::span<const std::byte> bytes, T&& value, const Limits& limits = {}) noexcept {
  Decoder<W> in(bytes, limits);
  return in.try_read(value) ? serial::finish(in) : in.status();
}

template <class T, class W = wire::Native>
[[nodiscard]] T decode(std::span<const std::byte> bytes, const Limits& limits = {}) {
  T value{};
  keg::decode_into<W>(bytes, value, limits);
  return value;
}

}  // namespace keg
