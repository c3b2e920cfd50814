#include "formats/keg/pages.hpp"

#include <algorithm>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"

namespace keg::formats::native {

Pages::Pages(const io::Reader& reader, const Locator& locator)
    : reader_(reader), offset_(locator.index_offset), size_(locator.index_size) {
  const std::uint64_t table_size = page_table_bytes(size_);
  const std::uint64_t count = table_size / 4;
  bytes_ = std::make_unique_for_overwrite<std::byte[]>(size_ + table_size);
  const bool slow = reader.access(offset_, 0) == io::Reader::Access::kLarge;
  const bool at_once = size_ <= (slow ? 16 << 20 : 64 << 10);
  const std::uint64_t first = at_once ? 0 : size_;
  reader.read(offset_ + first, {bytes_.get() + first, size_ + table_size - first});
  if (!codec::agree(codec::crc32c({bytes_.get() + size_, table_size}), locator.page_table_crc)) {
    reader.fail(Code::kCorrupt, "the index's table of checksums, at offset {}, is damaged", offset_ + size_);
  }
  if (at_once) {
    for (std::uint64_t page = 0; page < count; ++page) check(page);
  } else {
    loaded_.resize(count);
    missing_ = count;
  }
}

void Pages::load(std::uint64_t offset, std::uint64_t size) {
  const std::uint64_t end = divide_up(offset + size, kIndexPageBytes);
  for (std::uint64_t page = offset / kIndexPageBytes; page < end;) {
    std::uint64_t stop = page;
    while (stop < end && !loaded_[stop]) ++stop;
    if (stop == page) {
      ++page;
      continue;
    }
    const std::uint64_t from = page * kIndexPageBytes;
    reader_.read(offset_ + from,
                 {bytes_.get() + from, std::min<std::uint64_t>(stop * kIndexPageBytes, size_) - from});
    for (; page < stop; ++page, --missing_) {
      check(page);
      loaded_[page] = true;
    }
  }
}

void Pages::check(std::uint64_t page) const {
  const std::uint64_t from = page * kIndexPageBytes;
  const std::uint32_t found = codec::crc32c({bytes_.get() + from, std::min(kIndexPageBytes, size_ - from)});
  const auto expected = load_number<std::uint32_t>(bytes_.get() + size_ + 4 * page);
  if (!codec::agree(found, expected)) {
    reader_.fail(Code::kCorrupt,
                 "the index is damaged at offset {}: expected crc32c {:#010x}, found {:#010x}",
                 offset_ + from, expected, found);
  }
}

}  // namespace keg::formats::native
