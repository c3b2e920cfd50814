#include "formats/tfrs/tfrs.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "core/tree.hpp"
#include "engine/write.hpp"
#include "formats/tfrs/header.hpp"
#include "formats/tfrs/meta.hpp"
#include "formats/typed.hpp"

namespace keg::formats::tfrs {
namespace {

constexpr std::uint32_t kLargest = std::numeric_limits<std::uint32_t>::max();

struct Stored {
  serial::TensorType type;
  std::shared_ptr<engine::Blob> blob;
  std::optional<Meta> meta{};
};

std::vector<Stored> read_records(const io::ReaderPtr& reader, const Limits& limits) {
  TypedReader in(reader, limits);
  TreeLimits entries(limits, reader->name());
  std::vector<Stored> records;
  do {
    const std::string_view magic = as_text(in.bytes(kMagic.size(), "a record's header"));
    if (magic == kMagic) {
      entries.add_entries(1);
      // A record's name comes last, so until then it goes by its position.
      const std::string position = std::to_string(records.size());
      Header header;
      in.read<Packed>("a record's header", header);
      serial::TensorType type = in.checked(position, [&] { return checked_type(header); });
      records.push_back({std::move(type), in.blob(position, header.byte_size)});
      if (header.crc != 0) records.back().blob->crc32 = header.crc;
    } else if (magic == kMetaMagic && !records.empty() && !records.back().meta) {
      const std::string what = fmt::format("the META of record {}", records.size() - 1);
      std::uint32_t size = 0;
      in.read<Packed>(what, size);
      records.back().meta = parse_meta(as_text(in.bytes(size, what)), *reader, what, limits);
    } else {
      reader->fail(Code::kCorrupt, "expected a TFRS record at offset {}, found {}",
                   in.offset() - magic.size(), quote(magic));
    }
  } while (in.remaining() != 0);
  return records;
}

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  std::vector<Stored> records = read_records(reader, options.limits);
  std::unordered_set<std::string_view> names;
  const bool names_are_keys = std::ranges::all_of(records, [&](const Stored& record) {
    return record.meta && record.meta->name && names.insert(*record.meta->name).second;
  });
  const bool is_bare = !names_are_keys && records.size() == 1;

  Map map;
  List list;
  for (Stored& record : records) {
    const std::string name = names_are_keys ? *record.meta->name : is_bare ? "" : record.blob->name;
    record.blob->name = name;
    if (record.meta) to_attributes(std::move(*record.meta), names_are_keys, record.type.attributes);
    Tensor tensor = typed_tensor(std::move(record.blob), std::move(record.type));
    if (is_bare) return std::make_unique<Index>(std::move(tensor));
    if (names_are_keys) {
      map.insert(name, std::move(tensor));
    } else {
      list.emplace_back(std::move(tensor));
    }
  }
  return std::make_unique<Index>(names_are_keys ? Value(std::move(map)) : Value(std::move(list)));
}

std::string objection(const Named& one) {
  const Tensor& tensor = one.tensor;
  if (!has_id(tensor.dtype())) return "the dtype " + tensor.dtype().name();
  if (tensor.shape().size() > kMostDimensions) return "more than 8 dimensions";
  if (std::ranges::any_of(tensor.shape(), [](std::int64_t size) { return size > kLargest; })) {
    return "a dimension of 2^32 or more";
  }
  if (!is_utf8(one.name)) return "a name that is not UTF-8";
  std::unordered_set<std::string_view> keys;
  for (const auto& [key, text] : tensor.attributes().metadata) {
    if (!is_utf8(key) || !is_utf8(text)) return "metadata that is not UTF-8";
    if (!keys.insert(key).second) return "a repeated metadata key";
  }
  return "";
}

// A file has no metadata of its own, but that of a file with one record can go in the record.
Attributes with_file_metadata(Attributes attributes, const WriteOptions& options) {
  if (options.metadata.is_null()) return attributes;
  const Map& given = options.metadata.as_map();
  std::erase_if(attributes.metadata, [&](const auto& own) { return given.find(own.first) != nullptr; });
  for (const auto& [key, value] : given) {
    if (value.kind() == Value::Kind::kString && is_utf8(key.text()) && is_utf8(value.as_string())) {
      attributes.metadata.emplace_back(key.text(), value.as_string());
    } else {
      refuse_or_drop(options, kFormat.name,
                     fmt::format("metadata {}, which is not UTF-8 text", quote(key.text())));
    }
  }
  return attributes;
}

bool is_unnamed(const Value& tree) {
  if (tree.kind() != Value::Kind::kList && tree.kind() != Value::Kind::kTuple) return tree.is_tensor();
  return std::ranges::all_of(tree.as_list(), &Value::is_tensor);
}

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  std::vector<Named> tensors =
      flatten(tree, options, {.format = kFormat.name, .objection = objection, .keeps_tensor_metadata = true});
  if (tensors.empty()) fail(Code::kUnsupported, "tfrs needs at least one tensor");
  if (tensors.size() == 1) {
    tensors[0].tensor =
        tensors[0].tensor.with_attributes(with_file_metadata(tensors[0].tensor.attributes(), options));
  } else {
    refuse_metadata(options, kFormat.name);
  }

  engine::Layout layout(options.checksum ? engine::Checksum::kWhole : engine::Checksum::kNone);
  HeaderBudget budget(options.limits);
  std::vector<std::uint64_t> crc_offsets;
  const bool has_names = !is_unnamed(unwrap(tree));
  for (const auto& [name, tensor] : tensors) {
    const std::uint64_t start = layout.end();
    const Bytes header = encode<Packed>(raw(kMagic), header_of(tensor));
    if (options.checksum) {
      crc_offsets.push_back(layout.add_unsealed(header) + header.size() - sizeof(Header::crc));
    } else {
      layout.add(header);
    }
    layout.add(tensor);
    if (const auto meta =
            from_attributes(tensor.attributes(), has_names ? std::optional(name) : std::nullopt)) {
      const std::string json = to_json(*meta);
      if (json.size() > kLargest)
        fail(Code::kLimit, "the metadata of tensor {} takes 4 GiB or more", quote(name));
      layout.add(encode<Packed>(raw(kMetaMagic), static_cast<std::uint32_t>(json.size()), raw(json)));
    }
    budget.spend(layout.end() - start - tensor.byte_size());
  }
  if (options.checksum) {
    layout.seal = [&](engine::Layout& sealed) {
      for (std::size_t i = 0; i < crc_offsets.size(); ++i) {
        store_number(sealed.framing(crc_offsets[i], sizeof(Header::crc)).data(), sealed.checksums(i)[0]);
      }
    };
  }
  engine::write(layout, target(), options);
}

bool recognise(const io::Reader& /*reader*/, std::string_view head) { return head.starts_with(kMagic); }

}  // namespace

const Format kFormat{
    .name = "tfrs", .extensions = {".tfrs"}, .recognise = recognise, .open = open, .write = write};

}  // namespace keg::formats::tfrs
