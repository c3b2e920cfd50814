#pragma once

#include <memory>
#include <string>

#include "core/bytes.hpp"
#include "formats/format.hpp"

namespace keg::formats {

struct Opened {
  const Format* format = nullptr;
  std::unique_ptr<Index> index{};
  /// The size of the input, or of all its shards.
  std::uint64_t bytes = 0;
  /// Of the file, and of any shards that it does not pin by itself.
  std::uint64_t stamp = 0;
};

/// An input's first bytes.
class Head {
 public:
  explicit Head(const io::Reader& reader);
  [[nodiscard]] std::string_view text() const { return as_text({bytes_, size_}); }

 private:
  std::size_t size_;
  std::byte bytes_[kHeadBytes];
};

std::string_view without_byte_order_mark(std::string_view text);

/// The format that a file starts as, even if it is damaged further on. Null if there is none.
const Format* format_of(const io::Reader& reader);

/// Opens one file's bytes as `options.format`, or as what they show themselves to be. If they are in no
/// format, the Error says what they are instead.
Opened open_file(const io::ReaderPtr& reader, const Head& start, const ReadOptions& options);
inline Opened open_file(const io::ReaderPtr& reader, const ReadOptions& options) {
  return open_file(reader, Head(*reader), options);
}

}  // namespace keg::formats
