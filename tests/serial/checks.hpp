#pragma once

#include <sstream>

#include "core/text.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/serial/stream.hpp"

namespace keg::test {

/// `value` has exactly these bytes, in memory and on a stream, and no shorter input or buffer will do.
template <class W, class T>
void expect_bytes(const T& value, const Bytes& bytes) {
  SCOPED_TRACE(to_hex(bytes).substr(0, 80));
  EXPECT_EQ(encoded_size<W>(value), bytes.size());
  Bytes dirty(bytes.size(), std::byte{0xaa});
  EXPECT_EQ(encode_into<W>(dirty, value), bytes.size());
  EXPECT_EQ(to_hex(dirty), to_hex(bytes));
  EXPECT_TRUE((decode<T, W>(bytes) == value));

  std::stringstream stream;
  encode_to<W>(stream, value);
  EXPECT_EQ(to_hex(as_bytes(stream.str())), to_hex(bytes));
  stream << '!';
  EXPECT_TRUE((decode<T, W>(stream) == value));
  EXPECT_EQ(stream.get(), '!');

  for (std::size_t size = 0; size < bytes.size(); ++size) {
    SCOPED_TRACE(size);
    Bytes cut(bytes.data(), bytes.data() + size);
    std::istringstream cut_stream{std::string(as_text(cut))};
    EXPECT_FAILS((decode<T, W>(cut)), Code::kTruncated);
    EXPECT_FAILS((decode<T, W>(cut_stream)), Code::kTruncated);
    EXPECT_FAILS(encode_into<W>(cut, value), Code::kInvalidArgument, "too small");
  }
}

template <class W, class T>
void expect_hex(const T& value, std::string_view hex) {
  expect_bytes<W>(value, from_hex(hex));
}

template <class W, class T>
void expect_golden(const T& value, std::string_view name) {
  expect_bytes<W>(value, read_file(golden(name)));
}

}  // namespace keg::test
