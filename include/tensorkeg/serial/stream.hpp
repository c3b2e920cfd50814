#pragma once

#include <cstddef>
#include <cstdint>
#include <istream>
#include <ostream>

#include "tensorkeg/serial.hpp"

/// Typed values on iostreams. A call moves exactly its values' bytes, so other data can come before and
/// after. Offsets in messages, and Native's alignment, count from where the call began.
namespace keg {
namespace serial {

struct StreamMedium {
  bool put(const void* data, std::size_t size) {
    done += size;
    return size == 0 ||
           buffer->sputn(static_cast<const char*>(data), size) == static_cast<std::streamsize>(size);
  }
  std::size_t get(void* data, std::size_t size) {
    const std::size_t got = size == 0 ? 0 : buffer->sgetn(static_cast<char*>(data), size);
    done += got;
    return got;
  }
  [[nodiscard]] std::uint64_t position() const noexcept { return done; }

  std::streambuf* buffer;
  std::uint64_t done = 0;
};

/// Gives `work` a cursor on the stream, and marks the stream as failed if `work` fails.
template <template <class, class> class C, class W, class Work>
bool on_stream(std::ios& stream, Status& status, const Limits& limits, Work work) {
  C<W, StreamMedium> cursor({stream.rdbuf()}, status, limits.max_depth);
  if (stream.fail()) return cursor.fail(Code::kIo, "the stream is not open, or has failed before");
  if (work(cursor)) return true;
  stream.setstate(std::ios::failbit);
  return false;
}

}  // namespace serial

/// Writes the values. It does not flush: a failure that the stream reports later is the caller's to check.
template <class W = wire::Native, class... T>
void encode_to(std::ostream& stream, const T&... values) {
  Status status;
  serial::on_stream<serial::OutCursor, W>(stream, status, {},
                                          [&](auto& out) { return serial::write_arguments(out, values...); });
  status.check();
}

template <class W = wire::Native, class... T>
Status try_encode_to(std::ostream& stream, const T&... values) noexcept {
  Status status;
  serial::catching(status, 0, [&] {
    return serial::on_stream<serial::OutCursor, W>(
        stream, status, {}, [&](auto& out) { return serial::write_arguments(out, values...); });
  });
  return status;
}

/// Reads one value. A stream's length is not known, so containers grow as their bytes arrive.
template <class W = wire::Native, class T>
void decode_into(std::istream& stream, T&& value, const Limits& limits = {}) {
  Status status;
  serial::on_stream<serial::InCursor, W>(stream, status, limits, [&](auto& in) { return in(value); });
  status.check();
}

template <class W = wire::Native, class T>
Status try_decode_into(std::istream& stream, T&& value, const Limits& limits = {}) noexcept {
  Status status;
  serial::catching(status, 0, [&] {
    return serial::on_stream<serial::InCursor, W>(stream, status, limits,
                                                  [&](auto& in) { return in(value); });
  });
  return status;
}

template <class T, class W = wire::Native>
[[nodiscard]] T decode(std::istream& stream, const Limits& limits = {}) {
  T value{};
  keg::decode_into<W>(stream, value, limits);
  return value;
}

}  // namespace keg
