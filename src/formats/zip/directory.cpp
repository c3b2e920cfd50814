#include "formats/zip/directory.hpp"

#include <algorithm>

#include "core/cancel.hpp"
#include "formats/zip/records.hpp"
#include "io/cursor.hpp"

namespace keg::formats::zip {
namespace {

constexpr std::string_view kWhat = "the zip directory";

struct Place {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t entries;
};

// What the end record at `at` says, unless the directory that it describes does not end where it should. That
// tells the real record from one in a comment, or in the data of a file that was cut off.
std::optional<Place> place_from(const io::Reader& reader, std::uint64_t at, const End& end) {
  Place place{end.directory_offset, end.directory_size, end.entries};
  if (at >= sizeof(Zip64End) + sizeof(Zip64Locator)) {
    const auto locator = io::Cursor(reader, at - sizeof(Zip64Locator)).number<Zip64Locator>();
    if (locator.signature == Zip64Locator::kSignature && fits(locator.offset, sizeof(Zip64End), at)) {
      const auto end64 = io::Cursor(reader, locator.offset).number<Zip64End>();
      // With a gap before the locator, it would be the record of an earlier zip in the same file.
      if (end64.signature != Zip64End::kSignature ||
          end64.size_of_rest !=
              at - sizeof(Zip64Locator) - locator.offset - offsetof(Zip64End, version_made_by)) {
        return {};
      }
      place = {end64.directory_offset, end64.directory_size, end64.entries};
      at = locator.offset;
    }
  }
  return place.offset <= at && place.size == at - place.offset ? std::optional(place) : std::nullopt;
}

// Whether the end record at `at` is that of a sound zip which starts further on than the file does.
bool ends_later_zip(const io::Reader& reader, std::uint64_t at, const End& end) {
  Place place{end.directory_offset, end.directory_size, end.entries};
  if (constexpr std::uint64_t kBoth = sizeof(Zip64End) + sizeof(Zip64Locator); at >= kBoth) {
    if (const auto end64 = io::Cursor(reader, at - kBoth).number<Zip64End>();
        end64.signature == Zip64End::kSignature) {
      place = {end64.directory_offset, end64.directory_size, end64.entries};
      at -= kBoth;
    }
  }
  if (!fits(place.offset, place.size, at) || at - place.offset - place.size < sizeof(End)) return false;
  io::Cursor cursor(reader, at - place.offset - place.size - sizeof(End));
  return cursor.text(sizeof(End)).starts_with(End::kSignature) &&
         cursor.number<std::uint32_t>() == LocalHeader::kSignature;
}

Place find_directory(const io::Reader& reader) {
  // Only a file with a long comment needs the second, larger read.
  for (const std::uint64_t reach : {std::uint64_t{1024}, sizeof(End) + 0xffff}) {
    const std::uint64_t from = reader.size() - std::min(reader.size(), reach);
    const std::vector<std::byte> bytes = reader.read(from, reader.size() - from);
    const std::string_view tail = as_text(bytes);
    for (std::size_t at = tail.size(); at > 0 && (at = tail.rfind(End::kSignature, at - 1)) != tail.npos;) {
      if (!fits(at, sizeof(End), tail.size())) continue;
      const auto end = load_number<End>(&tail[at]);
      if (!fits(at + sizeof(End), end.comment_size, tail.size())) continue;
      if (const auto place = place_from(reader, from + at, end)) return *place;
      if (at + sizeof(End) != tail.size()) continue;
      if (ends_later_zip(reader, from + at, end)) {
        reader.fail(
            Code::kUnsupported,
            "it is several zip files end to end. If it is a .distcp of torch.distributed, open its folder");
      }
      reader.fail(Code::kCorrupt, "the zip's end record is damaged");
    }
  }
  reader.fail(Code::kTruncated,
              "cut off: expected a zip directory at the end, found none in its {} bytes. If it was copied or "
              "downloaded, get it again",
              reader.size());
}

void take_zip64_values(const io::Reader& reader, std::string_view extra, Entry& entry) {
  while (extra.size() >= 4) {
    const auto id = load_number<std::uint16_t>(extra.data());
    std::string_view field = extra.substr(4, load_number<std::uint16_t>(&extra[2]));
    extra.remove_prefix(4 + field.size());
    if (id != kZip64Field) continue;
    for (std::uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*value != kSeeZip64) continue;
      if (field.size() < 8)
        reader.fail(Code::kCorrupt, "zip entry {}: its zip64 field is short", quote(entry.name));
      *value = load_number<std::uint64_t>(field.data());
      field.remove_prefix(8);
    }
    return;
  }
}

void check_storage(const io::Reader& reader, const Common& common, const Entry& entry) {
  if ((common.flags & kEncrypted) != 0) {
    reader.fail(Code::kUnsupported, "zip entry {} is encrypted", quote(entry.name));
  }
  if (const int method = common.method; method != kStored && method != kDeflated) {
    reader.fail(Code::kUnsupported,
                "zip entry {} uses compression method {}: zip it again, stored or deflated",
                quote(entry.name), method);
  }
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  if (entry.deflated ? entry.size / kBestDeflateRatio > entry.stored_size : entry.size != entry.stored_size) {
    reader.fail(Code::kCorrupt, "zip entry {}: {} stored bytes cannot hold {}", quote(entry.name),
                entry.stored_size, entry.size);
  }
}

template <class Visit>
void for_each_header(const io::Reader& reader, const Place& place, const Limits& limits, const Visit& visit) {
  if (place.size > limits.max_header_bytes) {
    reader.fail(Code::kLimit, "the zip directory takes {} bytes, more than {} (the limit max_header_bytes)",
                place.size, limits.max_header_bytes);
  }
  io::Cursor cursor(reader, place.offset);
  const std::uint64_t end = place.offset + place.size;
  std::uint64_t count = 0;
  for (; cursor.offset() < end; ++count) {
    check_cancelled_at_times();
    const std::uint64_t at = cursor.offset();
    const auto header = fits(at, sizeof(CentralHeader), end) ? cursor.number<CentralHeader>(kWhat)
                                                             : CentralHeader{.signature = 0};
    const Common common = header.common;
    const std::uint64_t rest = common.name_size + common.extra_size + header.comment_size;
    if (header.signature != CentralHeader::kSignature || !fits(cursor.offset(), rest, end)) {
      reader.fail(Code::kCorrupt, "the zip directory is damaged at offset {}", at);
    }
    const std::string_view text = cursor.text(rest, kWhat);
    const std::string_view name = text.substr(0, common.name_size);
    if (!name.ends_with('/') && !name.starts_with("__MACOSX/")) {
      visit(header, name, text.substr(common.name_size, common.extra_size));
    }
  }
  // Writers that know no zip64 let the count wrap around.
  if (count != place.entries && (count & 0xffff) != place.entries) {
    reader.fail(Code::kCorrupt, "the zip directory should have {} entries, but has {}", place.entries, count);
  }
}

// Only an entry's local header tells where its data starts. Going in file order joins the small reads.
void find_data(const io::Reader& reader, std::vector<Entry>& entries, std::uint64_t end) {
  std::vector<Entry*> in_order;
  in_order.reserve(entries.size());
  for (Entry& entry : entries) in_order.push_back(&entry);
  std::ranges::sort(in_order, {}, &Entry::header_offset);
  io::Cursor cursor(reader);
  for (Entry* entry : in_order) {
    check_cancelled_at_times();
    const auto expect = [&](bool holds, std::string_view problem) {
      if (!holds) reader.fail(Code::kCorrupt, "zip entry {}: {}", quote(entry->name), problem);
    };
    expect(entry->header_offset >= cursor.offset(), "it overlaps another");
    expect(fits(entry->header_offset, sizeof(LocalHeader) + entry->name.size(), end),
           "it lies outside the data");
    cursor.skip(entry->header_offset - cursor.offset());
    const auto header = cursor.number<LocalHeader>();
    expect(header.signature == LocalHeader::kSignature && header.common.name_size == entry->name.size() &&
               cursor.text(entry->name.size()) == entry->name,
           "its header and the directory disagree");
    entry->offset = cursor.offset() + header.common.extra_size;
    expect(fits(entry->offset, entry->stored_size, end), "it lies outside the data");
    cursor.skip(header.common.extra_size + entry->stored_size);
  }
}

}  // namespace

Directory::Directory(const io::Reader& reader, const Limits& limits) {
  const Place place = find_directory(reader);
  std::uint64_t room_to_grow = limits.max_inflated_bytes;
  const auto add = [&](const CentralHeader& header, std::string_view name, std::string_view extra) {
    const Common common = header.common;
    Entry entry{.name = std::string(name),
                .header_offset = header.offset,
                .stored_size = common.stored_size,
                .size = common.size,
                .crc = std::uint32_t{common.crc},
                .deflated = common.method == kDeflated};
    take_zip64_values(reader, extra, entry);
    check_storage(reader, common, entry);
    const std::uint64_t growth = entry.size - std::min(entry.size, entry.stored_size);
    if (growth > room_to_grow) {
      reader.fail(Code::kLimit, "the zip inflates by more than {} bytes (the limit max_inflated_bytes)",
                  limits.max_inflated_bytes);
    }
    room_to_grow -= growth;
    entries_.push_back(std::move(entry));
  };
  for_each_header(reader, place, limits, add);
  by_name_.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    if (!by_name_.emplace(entry.name, &entry).second) {
      reader.fail(Code::kCorrupt, "the zip has two entries named {}", quote(entry.name));
    }
  }
  find_data(reader, entries_, place.offset);
}

const Entry* Directory::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

void Directory::forget_checksums() {
  for (Entry& entry : entries_) entry.crc.reset();
}

std::optional<Beginning> beginning(std::string_view head) {
  if (head.size() < sizeof(LocalHeader)) return {};
  const auto header = load_number<LocalHeader>(head.data());
  if (header.signature != LocalHeader::kSignature) return {};
  const Common common = header.common;
  head.remove_prefix(sizeof header);
  const std::size_t skipped = std::min<std::size_t>(common.name_size + common.extra_size, head.size());
  return Beginning{head.substr(0, common.name_size), common.method == kStored ? head.substr(skipped) : ""};
}

std::vector<std::string> names(const io::Reader& reader) {
  std::vector<std::string> names;
  try {
    for_each_header(
        reader, find_directory(reader), Limits{},
        [&](const CentralHeader&, std::string_view name, std::string_view) { names.emplace_back(name); });
  } catch (const Error& error) {
    if (error.code() != Code::kTruncated && error.code() != Code::kCorrupt) throw;
    names.clear();
  }
  return names;
}

}  // namespace keg::formats::zip
