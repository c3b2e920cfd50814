#pragma once

#include <memory>
#include <string>

#include "formats/format.hpp"

namespace keg::archive {

struct Opened {
  const formats::Format* format;
  std::unique_ptr<formats::Index> index;
  /// The size of the input, or of all its shards.
  std::uint64_t bytes;
  /// Of the file, and of any shards that it does not pin by itself.
  std::uint64_t stamp;
};

/// The format that a file starts as, even if it is damaged further on. Null if there is none.
const formats::Format* format_of(const io::Reader& reader);

/// Opens one file's bytes as `options.format`, or as what they show themselves to be. If they are in no
/// format, the Error says what they are instead.
Opened open_bytes(const io::ReaderPtr& reader, const ReadOptions& options);

/// The same, except that an index or a manifest of shards is opened with all its shards.
Opened open_any(const io::ReaderPtr& reader, const ReadOptions& options);

}  // namespace keg::archive
