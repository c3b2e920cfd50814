#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/blob.hpp"
#include "formats/zip/directory.hpp"
#include "io/cursor.hpp"

namespace keg::formats::zip {

/// Reads an entry front to back, inflating it if need be.
///
/// Throws: kCorrupt, naming the tensor if one was given, and otherwise the entry.
class EntryStream {
 public:
  /// `cursor` is in `reader`, at or before the entry's data. All arguments must outlive the stream.
  EntryStream(const io::Reader& reader, io::Cursor& cursor, const Entry& entry, std::string_view tensor = {});
  ~EntryStream();

  [[nodiscard]] std::uint64_t remaining() const { return entry_.size - position_; }
  /// The CRC-32 of the bytes read so far.
  [[nodiscard]] std::uint32_t crc() const { return crc_; }

  void read(std::span<std::byte> out);
  void skip(std::uint64_t size);
  /// Skips what remains, and checks the CRC.
  void finish();

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  struct Inflater;
  void inflate(std::span<std::byte> out);

  const io::Reader& reader_;
  io::Cursor& cursor_;
  const Entry& entry_;
  std::string_view tensor_;
  std::unique_ptr<Inflater> inflater_;
  std::uint64_t position_ = 0;
  std::uint32_t crc_ = 0;
};

/// All of an entry that is not tensor data, checked. Throws kLimit if it is over `max_header_bytes`.
std::vector<std::byte> read_entry(const io::Reader& reader, const Entry& entry, const Limits& limits);

/// The start of an entry that has been read already.
struct Prefix {
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
};

/// The rest of an entry after `prefix`, for lazy tensors. Reading it checks the whole entry's CRC.
std::shared_ptr<engine::Blob> make_blob(const io::ReaderPtr& reader, const Entry& entry, std::string tensor,
                                        Prefix prefix = {});

}  // namespace keg::formats::zip
