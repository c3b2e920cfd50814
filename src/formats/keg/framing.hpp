#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/reader.hpp"
#include "io/spool.hpp"

// The fixed-size parts of a .keg file. docs/format.md is their specification.
namespace keg::formats::native {

inline constexpr std::string_view kMagic = "\x89KEG\r\n\x1a\n";
inline constexpr std::uint64_t kHeaderBytes = 16;
inline constexpr std::uint64_t kLinkBytes = 16;
inline constexpr std::uint64_t kLocatorBytes = 32;
inline constexpr std::uint64_t kIndexPageBytes = 4096;

std::array<std::byte, kHeaderBytes> make_header(bool index_first);

/// Starts each frame.
struct Link {
  std::uint64_t end;
  bool last;
};
std::array<std::byte, kLinkBytes> make_link(Link link);

struct Locator {
  std::uint64_t index_offset = 0;
  std::uint64_t index_size = 0;
  /// What the offsets in the index count from.
  std::uint64_t data_offset = 0;
  std::uint32_t page_table_crc = 0;
};
std::array<std::byte, kLocatorBytes> make_locator(const Locator& locator);

/// The page table follows the index, and holds a checksum of each of its pages.
std::uint64_t page_table_bytes(std::uint64_t index_size);
/// Returns the table's own checksum.
std::uint32_t fill_page_table(std::span<const std::byte> index, std::span<std::byte> table);

/// Checks the header, the locator and the file's size, and returns a locator whose ranges lie in the file.
Locator locate_index(const io::Reader& reader);

/// A message's header, link and locator.
inline constexpr std::uint64_t kFrontBytes = kHeaderBytes + kLinkBytes + kLocatorBytes;
/// Writes those of a message whose index is one page, with the checksum `index_crc`.
void put_front(std::byte* front, std::uint64_t size, std::uint64_t index_size, std::uint64_t data_offset,
               std::uint32_t index_crc);
/// Whether they are what that would write, for the index's size and the data offset that they hold.
bool is_front(const std::byte* front, std::uint64_t size, std::uint32_t index_crc);
/// The size of the message that starts with these bytes. Throws if they do not start one.
std::uint64_t message_size(const io::Reader& front);

/// Checks every link, and returns the start and end of all that is not tensor data or padding.
std::vector<std::pair<std::uint64_t, std::uint64_t>> framing_extents(const io::Reader& reader);

/// Takes the rest of one .keg from a stream that starts with the magic. It stops early at any fault, which
/// opening what was taken then reports.
void take_one(io::Spool& spool);

}  // namespace keg::formats::native
