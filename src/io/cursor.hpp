#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"
#include "io/reader.hpp"

namespace keg::io {

/// Reads a header field by field, through a buffer. Passing the end of the input throws kTruncated, with
/// `what` in the message, before anything is allocated.
class Cursor {
 public:
  explicit Cursor(const Reader& reader, std::uint64_t offset = 0) : reader_(reader), offset_(offset) {}

  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  [[nodiscard]] std::uint64_t remaining() const { return reader_.size() - offset_; }

  /// Valid until the next call.
  std::span<const std::byte> bytes(std::uint64_t size, std::string_view what = "the header");
  std::string_view text(std::uint64_t size, std::string_view what = "the header") {
    return as_text(bytes(size, what));
  }
  template <class T>
  T number(std::string_view what = "the header") {
    return load_number<T>(bytes(sizeof(T), what).data());
  }
  void skip(std::uint64_t size, std::string_view what = "the data");

 private:
  const Reader& reader_;
  std::uint64_t offset_;
  std::uint64_t buffered_from_ = 0;
  std::vector<std::byte> buffer_;
};

}  // namespace keg::io
