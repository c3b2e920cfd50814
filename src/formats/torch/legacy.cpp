#include "formats/torch/legacy.hpp"

#include <charconv>
#include <map>
#include <set>

#include "core/tensor.hpp"
#include "formats/torch/decoder.hpp"

namespace keg::formats::torch {

using pickle::Graph;
using pickle::Item;

namespace {

constexpr std::uint64_t kTarBlock = 512;

struct Extent {
  std::uint64_t offset;
  std::uint64_t size;
};
using Extents = std::map<std::string, Extent, std::less<>>;

// A storage is its number of elements, and then its bytes.
Extent skip_storage(const io::Reader& reader, io::Cursor& cursor, const ScalarType& type) {
  const auto count = cursor.number<std::uint64_t>("a storage");
  if (count >> 56 != 0) reader.fail(Code::kCorrupt, "no storage can have {} elements", count);
  const Extent extent{cursor.offset(), count * type.bytes};
  cursor.skip(extent.size, "a storage");
  return extent;
}

Storages storages_at(const io::ReaderPtr& reader, const Extents& extents) {
  return {[&](std::string_view key, const std::string& tensor) {
    const auto found = extents.find(key);
    return found != extents.end()
               ? engine::make_blob(reader, tensor, found->second.offset, found->second.size)
               : nullptr;
  }};
}

std::string_view tar_name(std::string_view header) { return header.substr(0, header.find('\0')); }

// Where the data of each member starts.
std::map<std::string, std::uint64_t, std::less<>> tar_members(const io::Reader& reader) {
  std::map<std::string, std::uint64_t, std::less<>> members;
  for (io::Cursor cursor(reader);;) {
    const std::string_view header = cursor.text(kTarBlock, "the tar file");
    if (header[0] == '\0') return members;
    const std::string_view digits = header.substr(124, 12);
    std::uint64_t size = 0;
    if (std::from_chars(digits.begin(), digits.end(), size, 8).ec != std::errc()) {
      reader.fail(Code::kCorrupt, "the tar header at offset {} is damaged", cursor.offset() - kTarBlock);
    }
    members.emplace(tar_name(header), cursor.offset());
    cursor.skip(round_up(size, kTarBlock), "the tar file");
  }
}

/// In a tar file the tensors are described outside the pickle too, and a persistent id is the key of one.
class TarDecoder final : public Decoder {
 public:
  TarDecoder(const io::ReaderPtr& reader, const Limits& limits, Extents& extents)
      : Decoder(*reader, limits, storages_at(reader, extents)), extents_(extents) {}

  void read_storages(io::Cursor cursor) {
    for (std::int64_t count = read_count(cursor); count > 0; --count) {
      const Graph graph(file_, cursor, limits_);
      const Item row = graph.root();
      const ScalarType* type = type_of_class(row[2].global(), "Storage");
      if (type == nullptr)
        file_.fail(Code::kUnsupported, "the kind of storage {} is unknown", quote(row[2].global()));
      const auto place = extents_.emplace(key_of(row[0]), skip_storage(file_, cursor, *type)).first;
      storages_.emplace(place->first,
                        StorageId{type, place->first, *locations_.emplace(row[1].text()).first});
    }
    const Graph views(file_, cursor, limits_);
    for (const Item& row : views.root().items()) {
      StorageId view = storage(row[1]);
      view.first += row[2].kind == Item::kInt ? row[2].number : 0;
      storages_.emplace(key_of(row[0]), view);
    }
  }

  void read_tensors(io::Cursor cursor) {
    for (std::int64_t count = read_count(cursor); count > 0; --count) {
      const Graph graph(file_, cursor, limits_);
      const StorageId& id = storage(graph.root()[1]);
      const auto rank = static_cast<std::uint32_t>(cursor.number<std::uint64_t>("a tensor"));
      if (rank > kMaxRank)
        file_.fail(Code::kLimit, "a tensor has {} dimensions, more than {}", rank, kMaxRank);
      Geometry geometry{id, id.type, 0, Shape(rank), Shape(rank)};
      for (Shape* numbers : {&geometry.shape, &geometry.strides}) {
        for (std::int64_t& number : *numbers) number = cursor.number<std::int64_t>("a tensor");
      }
      geometry.offset = cursor.number<std::uint64_t>("a tensor");
      tensors_.emplace(key_of(graph.root()[0]), std::move(geometry));
    }
  }

 private:
  std::string key_of(Item item) {
    count_bytes(item.text().size());
    return item.kind == Item::kInt ? std::to_string(item.number) : std::string(item.text());
  }

  std::int64_t read_count(io::Cursor& cursor) {
    const Graph graph(file_, cursor, limits_);
    if (graph.root().kind != Item::kInt)
      file_.fail(Code::kCorrupt, "a list of storages or tensors has no count");
    return graph.root().number;
  }

  const StorageId& storage(Item key) {
    const auto found = storages_.find(key_of(key));
    if (found == storages_.end())
      fail(Code::kCorrupt, fmt::format("the storage {} is not in the file", quote(key_of(key))));
    return found->second;
  }

  Value persistent(Item id) override {
    if (id[0].kind == Item::kGlobal) return inside(id[0]);
    if (const auto tensor = tensors_.find(key_of(id)); tensor != tensors_.end())
      return view(tensor->second, false);
    return bare_storage(storage(id), {});
  }

  Extents& extents_;
  std::set<std::string> locations_;
  std::map<std::string, StorageId> storages_;
  std::map<std::string, Geometry> tensors_;
};

}  // namespace

bool is_legacy(std::string_view head) {
  // The first pickle is one ten-byte integer. From protocol 4 on, a frame comes before it.
  constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  const std::size_t at = head.find(kMagic);
  return head.starts_with('\x80') && (at == 2 || at == 11);
}

Value read_legacy(const io::ReaderPtr& reader, const Limits& limits) {
  io::Cursor cursor(*reader);
  const Graph magic(*reader, cursor, limits);
  if (const Graph version(*reader, cursor, limits);
      version.root().kind != Item::kInt || version.root().number != 1001) {
    reader->fail(Code::kUnsupported, "the version of its format is not 1001");
  }
  const Graph machine(*reader, cursor, limits);
  const Graph graph(*reader, cursor, limits);
  const Graph keys(*reader, cursor, limits);

  // Only the pickle tells the size of a storage's elements, and so where the next one starts.
  std::map<std::string_view, const ScalarType*> types;
  for (const Item& id : graph.persistent_ids()) {
    if (const auto storage = StorageId::of(id)) types.emplace(storage->key, storage->type);
  }
  Extents extents;
  for (const Item& key : keys.root().items()) {
    const auto type = types.find(key.text());
    if (type == types.end())
      reader->fail(Code::kCorrupt, "the type of storage {} is not known", quote(key.text()));
    extents.emplace(key.text(), skip_storage(*reader, cursor, *type->second));
  }
  return Decoder(*reader, limits, storages_at(reader, extents)).decode(graph);
}

bool is_tar(const io::Reader& reader, std::string_view head) {
  if (head.size() < kTarBlock || head.substr(257, 5) != "ustar") return false;
  // Python puts an extended header, of two blocks, before a member whose time has a fraction.
  const std::uint64_t first = head[156] == 'x' ? 2 * kTarBlock : 0;
  return fits(first, kTarBlock, reader.size()) &&
         tar_name(as_text(reader.read(first, kTarBlock))) == "sys_info";
}

Value read_tar(const io::ReaderPtr& reader, const Limits& limits) {
  const auto members = tar_members(*reader);
  const auto start_of = [&](std::string_view name) {
    const auto found = members.find(name);
    if (found == members.end())
      reader->fail(Code::kCorrupt, "the tar file has no member named {}", quote(name));
    return io::Cursor(*reader, found->second);
  };
  io::Cursor cursor = start_of("pickle");
  const Graph graph(*reader, cursor, limits);
  Extents extents;
  TarDecoder decoder(reader, limits, extents);
  decoder.read_storages(start_of("storages"));
  decoder.read_tensors(start_of("tensors"));
  return decoder.decode(graph);
}

}  // namespace keg::formats::torch
