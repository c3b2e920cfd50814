#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/reader.hpp"
#include "tensorkeg/limits.hpp"

// Debian 12's minizip ignores zip64 fields, and libzip does not tell where an entry's data lies.
namespace keg::formats::zip {

struct Entry {
  std::string name{};
  std::uint64_t header_offset = 0;
  std::uint64_t offset = 0;  ///< Of the data.
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::optional<std::uint32_t> crc{};
  bool deflated = false;
};

/// The entries of a zip file. Each lies in the file, overlaps no other, and has a name of its own.
class Directory {
 public:
  /// Throws kTruncated, kCorrupt, kUnsupported or kLimit.
  Directory(const io::Reader& reader, const Limits& limits);
  Directory(Directory&&) = default;

  /// Folders, and the files that macOS adds when it zips, are left out.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// Null if there is none.
  [[nodiscard]] const Entry* find(std::string_view name) const;

  /// For a file whose writer put zeros in place of checksums.
  void forget_checksums();

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
};

/// As much of a zip's first entry as its first bytes show.
struct Beginning {
  std::string_view name;
  std::string_view data;  ///< Empty if it is compressed.
};

/// Empty unless `head` starts with an entry.
std::optional<Beginning> beginning(std::string_view head);

/// The names of the entries, for recognising a format. Empty if the directory cannot be read.
std::vector<std::string> names(const io::Reader& reader);

}  // namespace keg::formats::zip
