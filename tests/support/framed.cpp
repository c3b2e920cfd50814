#include "support/framed.hpp"

#include "formats/keg/framing.hpp"

namespace keg::test {

Bytes keg_file(std::span<const std::byte> index, std::span<const std::byte> data) {
  namespace native = formats::native;
  Bytes table(native::page_table_bytes(index.size()));
  const std::uint32_t crc = native::fill_page_table(index, table);
  Bytes file;
  const auto add = [&](std::span<const std::byte> bytes) {
    file.insert(file.end(), bytes.begin(), bytes.end());
  };
  add(native::make_header(false));
  add(native::make_link({64 + data.size() + index.size() + table.size(), true}));
  add(data);
  add(index);
  add(table);
  add(native::make_locator({32 + data.size(), index.size(), 0, crc}));
  return file;
}

Bytes zip_of(const std::vector<formats::zip::Member>& members, bool deflated) {
  Bytes bytes;
  const auto target = io::buffer_target(bytes);
  const formats::OpenTarget open = [&]() -> io::Target& { return *target; };
  deflated ? formats::zip::write_deflated(members, {}, open)
           : formats::zip::write_stored(members, true, {}, open);
  target->commit();
  return bytes;
}

}  // namespace keg::test
