#include "sets/pin.hpp"

#include "formats/keg/framing.hpp"
#include "sets/catalog.hpp"
#include "sets/manifest.hpp"

namespace keg::sets {

Value pin_of(const std::string& name, const io::Reader& file) {
  return Map{
      {"name", name}, {"size", file.size()}, {"crc", formats::native::locate_index(file).page_table_crc}};
}

io::ReaderPtr open_pinned(const store::Siblings& siblings, const Value& pin, const std::string& holder,
                          std::string_view role) {
  const auto [name, size] = parsing(holder, fmt::format("the entry for a {}", role), [&] {
    return std::pair(pin["name"].as_string(), static_cast<std::uint64_t>(pin["size"].as_int()));
  });
  const auto refuse = [&, &name = name](Code code, std::string_view problem, int error = 0) {
    throw Error(code, fmt::format("{}: the {} {} {}", printable(holder), role, quote(name), problem), error);
  };
  // This also keeps a file from making us read outside its folder.
  if (!is_shard_name(name) && !save_of_file(name))
    refuse(Code::kCorrupt, fmt::format("does not have a {}'s name", role));
  io::ReaderPtr file = siblings.open(name);
  if (!file) refuse(Code::kNotFound, "is missing", ENOENT);

  // A file that is whole in itself has been swapped. Otherwise the size tells the most.
  Value found;
  try {
    found = pin_of(name, *file);
  } catch (const Error& error) {
    if (error.code() == Code::kIo || error.code() == Code::kCancelled || file->size() >= size) throw;
    refuse(Code::kTruncated, fmt::format("is cut off: expected {} bytes, found {}", size, file->size()));
  }
  if (found["size"] != pin["size"] || pin.find("crc") == nullptr || found["crc"] != pin["crc"]) {
    refuse(Code::kCorrupt, "is not the one that was saved under that name: it comes from another checkpoint");
  }
  return file;
}

}  // namespace keg::sets
