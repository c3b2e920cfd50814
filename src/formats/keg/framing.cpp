#include "formats/keg/framing.hpp"

#include <algorithm>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "formats/keg/sums.hpp"

namespace keg::formats::native {
namespace {

constexpr std::uint16_t kVersion = 1;
constexpr std::uint16_t kIndexFirst = 1;

// Each fixed part ends with a checksum of its other bytes.
template <std::size_t N>
void seal_part(std::byte* part) {
  store_number(part + N - 4, short_crc({part, N - 4}));
}

void put_link(std::byte* part, Link link) {
  store_number(part, link.end);
  store_number<std::uint32_t>(part + 8, link.last ? 1 : 0);
  seal_part<kLinkBytes>(part);
}

void put_locator(std::byte* part, const Locator& locator) {
  store_number(part, locator.index_offset);
  store_number(part + 8, locator.index_size);
  store_number(part + 16, locator.data_offset);
  store_number(part + 24, locator.page_table_crc);
  seal_part<kLocatorBytes>(part);
}

void put_header(std::byte* part, bool index_first) {
  std::memcpy(part, kMagic.data(), kMagic.size());
  store_number<std::uint32_t>(part + 8, kVersion | (index_first ? kIndexFirst : 0) << 16);
  seal_part<kHeaderBytes>(part);
}

template <std::size_t N>
bool is_whole(const std::array<std::byte, N>& bytes) {
  return codec::agree(short_crc({bytes.data(), N - 4}), load_number<std::uint32_t>(&bytes[N - 4]));
}

template <std::size_t N>
std::array<std::byte, N> read_part(const io::Reader& reader, std::uint64_t offset, std::string_view what) {
  std::array<std::byte, N> bytes;
  reader.expect(offset, N, what);
  reader.read(offset, bytes);
  return bytes;
}

std::optional<Link> parse_link(const std::array<std::byte, kLinkBytes>& bytes, std::uint64_t offset) {
  const auto end = load_number<std::uint64_t>(bytes.data());
  const auto flags = load_number<std::uint32_t>(&bytes[8]);
  if (!is_whole(bytes) || flags > 1 || end < offset + kLinkBytes || end >> 62 != 0) return {};
  return Link{end, flags == 1};
}

Link read_link(const io::Reader& reader, std::uint64_t offset) {
  const auto link = parse_link(read_part<kLinkBytes>(reader, offset, "the middle"), offset);
  if (!link) reader.fail(Code::kCorrupt, "the frame link at offset {} is damaged", offset);
  if (link->end > reader.size()) {
    reader.fail(Code::kTruncated,
                "cut off: expected {}{} bytes, found {}. If it was copied or downloaded, get it again",
                link->last ? "" : "more than ", link->end, reader.size());
  }
  if (link->last && link->end < reader.size()) {
    reader.fail(Code::kCorrupt, "expected {} bytes, found {}: something was added after its end", link->end,
                reader.size());
  }
  return *link;
}

// Returns whether the index comes first.
bool read_header(const io::Reader& reader) {
  const auto header = read_part<kHeaderBytes>(reader, 0, "the header");
  if (!as_text(header).starts_with(kMagic)) {
    if (!as_text(header).starts_with(kMagic.substr(0, 4)))
      reader.fail(Code::kUnknownFormat, "it is not a .keg file");
    reader.fail(Code::kCorrupt, "the header is damaged, as a transfer in text mode would leave it");
  }
  if (!is_whole(header)) reader.fail(Code::kCorrupt, "the header is damaged");
  const auto version = load_number<std::uint16_t>(&header[8]);
  const auto flags = load_number<std::uint16_t>(&header[10]);
  if (version != kVersion || flags > kIndexFirst) {
    reader.fail(Code::kUnsupported,
                "it has format version {} and flags {:#x}, and this release reads version {}: "
                "upgrade tensorkeg",
                version, flags, kVersion);
  }
  return flags == kIndexFirst;
}

std::uint64_t locator_offset(const io::Reader& reader, bool index_first) {
  return index_first ? kHeaderBytes + kLinkBytes : reader.size() - kLocatorBytes;
}

std::vector<std::uint64_t> link_offsets(const io::Reader& reader) {
  std::vector<std::uint64_t> offsets;
  for (Link link{kHeaderBytes, false}; !link.last; link = read_link(reader, link.end))
    offsets.push_back(link.end);
  return offsets;
}

}  // namespace

std::array<std::byte, kHeaderBytes> make_header(bool index_first) {
  std::array<std::byte, kHeaderBytes> bytes;
  put_header(bytes.data(), index_first);
  return bytes;
}

std::array<std::byte, kLinkBytes> make_link(Link link) {
  std::array<std::byte, kLinkBytes> bytes;
  put_link(bytes.data(), link);
  return bytes;
}

std::array<std::byte, kLocatorBytes> make_locator(const Locator& locator) {
  std::array<std::byte, kLocatorBytes> bytes;
  put_locator(bytes.data(), locator);
  return bytes;
}

std::uint64_t page_table_bytes(std::uint64_t index_size) {
  return 4 * divide_up(index_size, kIndexPageBytes);
}

std::uint32_t fill_page_table(std::span<const std::byte> index, std::span<std::byte> table) {
  for (std::uint64_t at = 0; at < index.size(); at += kIndexPageBytes) {
    const auto page = index.subspan(at, std::min(kIndexPageBytes, index.size() - at));
    store_number(&table[at / kIndexPageBytes * 4], codec::crc32c(page));
  }
  return codec::crc32c(table);
}

Locator locate_index(const io::Reader& reader) {
  const bool index_first = read_header(reader);
  const Link first = read_link(reader, kHeaderBytes);
  const std::uint64_t at = locator_offset(reader, index_first);
  const auto bytes = read_part<kLocatorBytes>(reader, at, "the index");
  const Locator locator{load_number<std::uint64_t>(bytes.data()), load_number<std::uint64_t>(&bytes[8]),
                        load_number<std::uint64_t>(&bytes[16]), load_number<std::uint32_t>(&bytes[24])};
  const std::uint64_t size = locator.index_size + page_table_bytes(locator.index_size);
  const bool in_place = index_first ? first.last && locator.index_offset == at + kLocatorBytes
                                    : locator.index_offset + size == at;
  if (!is_whole(bytes) || !in_place || locator.index_size > UINT32_MAX ||
      !fits(locator.index_offset, size, reader.size()) || locator.data_offset > reader.size()) {
    // If the file was cut off or added to, the links say so.
    link_offsets(reader);
    reader.fail(Code::kCorrupt, "the index locator at offset {} is damaged", at);
  }
  return locator;
}

[[gnu::flatten]] void put_front(std::byte* front, std::uint64_t size, std::uint64_t index_size,
                                std::uint64_t data_offset, std::uint32_t index_crc) {
  const std::uint32_t table_crc = short_crc(std::as_bytes(std::span(&index_crc, 1)));
  put_header(front, true);
  put_link(front + kHeaderBytes, {size, true});
  put_locator(front + kHeaderBytes + kLinkBytes, {kFrontBytes, index_size, data_offset, table_crc});
}

[[gnu::flatten]] bool is_front(const std::byte* front, std::uint64_t size, std::uint32_t index_crc) {
  const auto is_sealed = [](const std::byte* part, std::size_t bytes) {
    return codec::agree(short_crc({part, bytes - 4}), load_number<std::uint32_t>(part + bytes - 4));
  };
  const std::byte* const link = front + kHeaderBytes;
  const std::byte* const locator = link + kLinkBytes;
  return load_number<std::uint64_t>(front) == load_number<std::uint64_t>(kMagic.data()) &&
         load_number<std::uint32_t>(front + 8) == (kVersion | kIndexFirst << 16) &&
         is_sealed(front, kHeaderBytes) && load_number<std::uint64_t>(link) == size &&
         load_number<std::uint32_t>(link + 8) == 1 && is_sealed(link, kLinkBytes) &&
         load_number<std::uint64_t>(locator) == kFrontBytes && is_sealed(locator, kLocatorBytes) &&
         codec::agree(short_crc(std::as_bytes(std::span(&index_crc, 1))),
                      load_number<std::uint32_t>(locator + 24));
}

std::uint64_t message_size(const io::Reader& front) {
  if (!read_header(front)) {
    front.fail(Code::kUnsupported, "it is a .keg file, whose index comes last, and not a message");
  }
  const auto link = parse_link(read_part<kLinkBytes>(front, kHeaderBytes, "the header"), kHeaderBytes);
  if (!link || !link->last || link->end < kFrontBytes) {
    front.fail(Code::kCorrupt, "the frame link at offset {} is damaged", kHeaderBytes);
  }
  return link->end;
}

std::vector<std::pair<std::uint64_t, std::uint64_t>> framing_extents(const io::Reader& reader) {
  const Locator locator = locate_index(reader);
  const std::uint64_t at = locator_offset(reader, read_header(reader));
  std::vector<std::pair<std::uint64_t, std::uint64_t>> extents{
      {0, kHeaderBytes},
      {at, at + kLocatorBytes},
      {locator.index_offset,
       locator.index_offset + locator.index_size + page_table_bytes(locator.index_size)}};
  for (const std::uint64_t link : link_offsets(reader)) extents.emplace_back(link, link + kLinkBytes);
  return extents;
}

void take_one(io::Spool& spool) {
  for (std::optional<Link> link = Link{kHeaderBytes, false}; link;) {
    const std::uint64_t offset = link->end;
    if (link->last) return static_cast<void>(spool.take_until(offset));
    if (!spool.take_until(offset + kLinkBytes)) return;
    std::array<std::byte, kLinkBytes> bytes;
    spool.read(offset, bytes);
    link = parse_link(bytes, offset);
  }
}

}  // namespace keg::formats::native
