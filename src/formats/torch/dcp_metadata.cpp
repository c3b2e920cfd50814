#include "formats/torch/dcp_metadata.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "core/cancel.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "formats/pickle/graph.hpp"

namespace keg::formats::torch {

using pickle::Item;

namespace {

// The classes have moved between modules, so they are known by the last part of their names.
bool is_a(Item item, std::string_view last) {
  const std::string_view name = item.kind == Item::kObject ? item.object->callable.global() : "";
  return name.size() > last.size() && name.ends_with(last) && name[name.size() - last.size() - 1] == '.';
}

Item state_of(Item item) { return item.kind == Item::kObject ? item.object->state : Item(); }
Item field(Item item, std::string_view name) { return state_of(item).find(name); }

// Keys and values in turn.
std::span<const Item> pairs_of(Item item) {
  if (item.kind == Item::kDict) return *item.list;
  return item.kind == Item::kObject ? item.object->pairs : std::span<const Item>();
}

// Null unless the tensor is dense, and of plain elements.
const ScalarType* dense_type(Item properties) {
  const Item state = state_of(properties);
  const bool has_names = state.kind == Item::kDict;
  const ScalarType* type = type_of_global((has_names ? state.find("dtype") : state[0]).global());
  const Item layout = has_names ? state.find("layout") : state[1];
  const std::string_view name = layout.arguments_of("torch.serialization._get_layout")[0].text();
  const bool is_dense = name.empty() || name == "torch.strided";
  return type != nullptr && type->kind != ScalarType::kQuantised && is_dense ? type : nullptr;
}

class DcpParser {
 public:
  DcpParser(const io::Reader& reader, const Limits& limits)
      : reader_(reader), limits_(limits), counted_(limits, reader.name()) {}

  DcpMetadata parse(Item root) && {
    const Item described = field(root, "state_dict_metadata");
    if (described.kind != Item::kDict && described.kind != Item::kObject)
      reader_.fail(Code::kCorrupt, "it has no state_dict_metadata");
    const std::span<const Item> pairs = pairs_of(described);
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      if (!pairs[i].is_text() || !numbers_.emplace(text(pairs[i]), i / 2).second)
        reader_.fail(Code::kCorrupt, "a name in its state_dict_metadata is repeated, or is no text");
    }
    read_places(pairs_of(field(root, "storage_data")));

    // The planner's paths have the state's own order. The descriptions have that of the ranks that wrote.
    std::vector<bool> done(numbers_.size());
    const auto add = [&](std::size_t number, Item path) {
      if (!done[number]) add_item(number, pairs[2 * number].text(), pairs[2 * number + 1], path);
      done[number] = true;
    };
    const std::span<const Item> paths = pairs_of(field(root, "planner_data"));
    for (std::size_t i = 0; i < paths.size(); i += 2) {
      if (const auto found = numbers_.find(text(paths[i])); found != numbers_.end())
        add(found->second, paths[i + 1]);
    }
    for (std::size_t number = 0; number < done.size(); ++number) add(number, {});
    return std::move(metadata_);
  }

 private:
  [[noreturn]] void refuse(std::string_view name, Code code, std::string_view problem) const {
    reader_.fail(code, "{}: {}", quote(name), problem);
  }

  // A pickle can refer to one long string or list any number of times, so each use is counted.
  void count(std::uint64_t bytes) {
    check_cancelled_at_times();
    counted_.add_entries(1);
    if (!fits(bytes_, bytes, limits_.max_header_bytes)) {
      reader_.fail(Code::kLimit, "the pickle expands to more than {} bytes (the limit max_header_bytes)",
                   limits_.max_header_bytes);
    }
    bytes_ += bytes;
  }
  std::string_view text(Item item) {
    count(item.text().size());
    return item.text();
  }
  Shape shape(std::string_view name, Item item) {
    std::optional<Shape> shape = item.shape();
    if (!shape) refuse(name, Code::kCorrupt, "its sizes or offsets are not possible");
    if (shape->size() > kMaxRank) refuse(name, Code::kLimit, too_many_dimensions());
    count(shape->size() * sizeof(std::int64_t));
    return std::move(*shape);
  }

  void read_places(std::span<const Item> pairs) {
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      const std::string_view name = text(field(pairs[i], "fqn"));
      const auto number = numbers_.find(name);
      // Otherwise damage could rename a description, or drop it, unnoticed.
      if (number == numbers_.end())
        refuse(name, Code::kCorrupt, "a piece of it is stored, but not described");
      const Item offset = field(pairs[i], "offset");
      places_[{number->second, offset.kind == Item::kNone ? Shape() : shape(name, offset)}] = pairs[i + 1];
    }
  }

  bool is_zstd(std::string_view name, Item transforms) const {
    const std::span<const Item> all = transforms.items();
    if (all.empty()) return false;
    const std::string_view first = all[0].text();
    const bool is_known = first == "stream.zstd/1" || first.starts_with("stream.zstd/1.");
    if (is_known && all.size() == 1) return true;
    refuse(name, Code::kUnsupported,
           fmt::format("it was saved through the extension {}. Only \"stream.zstd/1\", alone, can be read",
                       quote(is_known ? all[1].text() : first)));
  }

  DcpPiece locate(std::size_t number, std::string_view name, DcpPiece piece) {
    const auto found = places_.find({number, piece.offset});
    if (found == places_.end()) {
      refuse(name, Code::kCorrupt,
             piece.offset.empty()
                 ? "no file is said to hold it"
                 : fmt::format("no file is said to hold its piece at {}", to_string(piece.offset)));
    }
    const Item place = found->second;
    const Item file = field(place, "relative_path");
    const Item start = field(place, "offset");
    const Item length = field(place, "length");
    if (place.kind == Item::kObject && !is_a(place, "_StorageInfo")) {
      refuse(name, Code::kUnsupported,
             fmt::format("its place is a {}, so a writer other than torch's FileSystemWriter saved it",
                         quote(place.object->callable.global())));
    }
    if (!file.is_text() || start.kind != Item::kInt || length.kind != Item::kInt || start.number < 0 ||
        length.number < 0) {
      refuse(name, Code::kCorrupt, "the file, offset or length of a piece is not possible");
    }
    const auto [known, is_new] = files_.emplace(text(file), files_.size());
    if (is_new) metadata_.files.emplace_back(known->first);
    piece.file = known->second;
    piece.start = start.number;
    piece.length = length.number;
    piece.is_zstd = is_zstd(name, field(place, "transform_descriptors"));
    return piece;
  }

  // torch loads by the name, so that decides where a planner's path does not give it.
  Path path_of(std::string_view name, Item keys) {
    counted_.check_depth(keys.items().size());
    Path path;
    for (const Item& key : keys.items()) {
      path.push_back(key.kind == Item::kInt ? Key(key.number) : Key(std::string(text(key))));
    }
    return !path.empty() && to_string(path) == name ? path : Path{Key(std::string(name))};
  }

  void add_pieces(std::size_t number, Item description, DcpItem& item) {
    item.shape = shape(item.name, field(description, "size"));
    item.type = dense_type(field(description, "properties"));
    // A planner that keeps replicas lists one box several times, and stores it under one key.
    std::set<std::pair<Shape, Shape>> seen;
    for (const Item& chunk : field(description, "chunks").items()) {
      DcpPiece piece{shape(item.name, field(chunk, "offsets")), shape(item.name, field(chunk, "sizes"))};
      if (item.type != nullptr && std::ranges::count(piece.shape, 0) != 0) continue;
      if (seen.emplace(piece.offset, piece.shape).second)
        item.pieces.push_back(locate(number, item.name, std::move(piece)));
    }
    if (item.pieces.empty() && (item.type == nullptr || std::ranges::count(item.shape, 0) == 0))
      refuse(item.name, Code::kCorrupt, "the shards leave a gap: none holds any of it");
    if (item.type == nullptr && (item.pieces.size() != 1 || item.pieces[0].shape != item.shape))
      refuse(item.name, Code::kUnsupported, "it is sharded, and is sparse, quantised or of an unknown dtype");
  }

  void add_item(std::size_t number, std::string_view name, Item description, Item path) {
    DcpItem item{std::string(name), path_of(name, path)};
    if (is_a(description, "BytesStorageMetadata")) {
      item.pieces.push_back(locate(number, name, {}));
    } else if (is_a(description, "TensorStorageMetadata")) {
      add_pieces(number, description, item);
    } else if (description.kind == Item::kObject) {
      refuse(name, Code::kUnsupported,
             fmt::format("it is described by a {}, which is unknown",
                         quote(description.object->callable.global())));
    } else {
      refuse(name, Code::kCorrupt, "it is described as neither a tensor nor bytes");
    }
    metadata_.items.push_back(std::move(item));
  }

  const io::Reader& reader_;
  const Limits& limits_;
  TreeLimits counted_;
  std::uint64_t bytes_ = 0;
  std::unordered_map<std::string_view, std::size_t> numbers_;  // of the items, by name
  std::unordered_map<std::string_view, std::size_t> files_;
  std::map<std::pair<std::size_t, Shape>, Item> places_;  // by item and offset
  DcpMetadata metadata_;
};

}  // namespace

bool is_dcp_metadata(std::string_view head) {
  // The pickle starts with its class, after a frame from protocol 4 on.
  const std::size_t module = head.find("torch.distributed.");
  return head.starts_with('\x80') && (module == 3 || module == 13) &&
         head.substr(module, 64).find("checkpoint.metadata") != std::string_view::npos;
}

DcpMetadata read_dcp_metadata(const io::Reader& reader, const Limits& limits) {
  io::Cursor cursor(reader);
  const pickle::Graph graph(reader, cursor, limits);
  return DcpParser(reader, limits).parse(graph.root());
}

}  // namespace keg::formats::torch
