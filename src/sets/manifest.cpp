#include "sets/manifest.hpp"

#include <algorithm>
#include <mutex>

#include "core/tree.hpp"
#include "formats/keg/keg.hpp"
#include "sets/chain.hpp"
#include "sets/dcp.hpp"
#include "sets/merge.hpp"
#include "sets/pin.hpp"
#include "store/access.hpp"

namespace keg::sets {
namespace {

Shape to_shape(const Value& value) {
  Shape shape;
  for (const Value& size : value.as_list()) shape.push_back(size.as_int());
  return shape;
}

Piece to_piece(const Value& value) {
  const Record& record = value.as_record();
  if (record.type != kPieceType) fail(Code::kCorrupt, "it is a {}", quote(record.type));
  Piece piece{.value = record.value,
              .whole = to_shape(record.extra["whole"]),
              .offset = to_shape(record.extra["offset"])};
  for (const Value& key : record.extra["path"].as_list()) {
    piece.path.push_back(key.kind() == Value::Kind::kString ? Key(key.as_string()) : Key(key.as_int()));
  }
  if (const std::string fault = fault_of(piece); !fault.empty()) throw Error(Code::kCorrupt, fault);
  return piece;
}

Value to_record(const Piece& piece) {
  List path;
  for (const Key& key : piece.path) path.push_back(key.is_int() ? Value(key.number()) : Value(key.text()));
  return Record{std::string(kPieceType), piece.value,
                Map{{"path", std::move(path)},
                    {"whole", List(piece.whole.begin(), piece.whole.end())},
                    {"offset", List(piece.offset.begin(), piece.offset.end())}}};
}

Value metadata_of(const File& file, const formats::Index& manifest) {
  const io::Reader& reader = *file.reader;
  if (!file.location) {
    reader.fail(Code::kUnsupported,
                "it is the manifest of a sharded checkpoint: open its folder by its path");
  }
  Value metadata = manifest.metadata();
  if (metadata[kManifestKey] != Value(kManifestVersion)) {
    reader.fail(Code::kUnsupported,
                "it is a manifest of a later version than this release reads: upgrade tensorkeg");
  }
  metadata.as_map().erase(kManifestKey);
  return metadata.as_map().empty() ? Value() : metadata;
}

class MergedIndex final : public formats::Index {
 public:
  MergedIndex(const File& file, std::unique_ptr<Index> manifest, const ReadOptions& options)
      : Index({}, metadata_of(file, *manifest)),
        manifest_(std::move(manifest)),
        shards_(file.location.value(), manifest_->tree(), options) {
    tree_ = merge(shards_.pieces(), file.reader->name());
    TreeLimits(options.limits, file.reader->name()).add_tree(tree_);
  }

  void verify_framing() const override {
    manifest_->verify_framing();
    shards_.verify_framing();
  }
  [[nodiscard]] const Shards& shards() const { return shards_; }

 private:
  std::unique_ptr<Index> manifest_;
  Shards shards_;
};

}  // namespace

// The keys serve listings and error messages, and pair the tensors of a delta with its parent's.
Map shard_tree(const std::vector<Piece>& pieces, const std::string& folder) {
  Map tree;
  for (const Piece& piece : pieces) {
    if (const std::string fault = fault_of(piece); !fault.empty()) {
      fail(Code::kInvalidArgument, "{}: {}: {}", printable(folder), describe(piece.path), fault);
    }
    std::string key = to_string(piece.path);
    while (tree.find(key) != nullptr) key += fmt::format("#{}", tree.size());
    tree.insert(std::move(key), to_record(piece));
  }
  return tree;
}

Shards::Shards(const Location& manifest, const Value& pins, const ReadOptions& options, const Save* held) {
  const List& list = *parsing(manifest.name(), "the manifest", [&] { return &pins.as_list(); });
  const store::Siblings siblings(manifest);
  TreeLimits counted(options.limits, manifest.name());
  Map seen;
  std::mutex mutex;
  std::vector<std::string> names(list.size());
  indexes_.resize(list.size());
  for_each_shard(manifest, list.size(), options.threads, [&](std::size_t i) {
    const io::ReaderPtr file = open_pinned(siblings, list[i], manifest.name(), "shard");
    names[i] = file->name();
    indexes_[i] = formats::native::open(file, options);
    Value parent = take_parent(*indexes_[i]);
    const std::uint64_t below =
        parent.is_null() ? 0
                         : open_parents(*indexes_[i], names[i], std::move(parent), siblings, options, held);
    const Value& tree = indexes_[i]->tree();
    const std::lock_guard lock(mutex);
    if (!seen.insert(file->name(), {})) file->fail(Code::kCorrupt, "the shard is listed twice");
    bytes_ += file->size() + below;
    counted.add_tree(tree);
  });
  for (std::size_t i = 0; i < list.size(); ++i) {
    parsing(names[i], "a piece", [&] {
      for (const Entry& entry : indexes_[i]->tree().as_map()) pieces_.push_back(to_piece(entry.value));
    });
  }
  for (const Piece& piece : pieces_) counted.check_depth(piece.path.size());
}

void Shards::verify_framing() const {
  for (const auto& index : indexes_) index->verify_framing();
}

bool is_manifest(const formats::Opened& opened) {
  const Value& metadata = opened.index->metadata();
  return opened.format == &formats::native::kFormat && !metadata.is_null() &&
         metadata.as_map().find(kManifestKey) != nullptr;
}

formats::Opened open_manifest(const File& file, formats::Opened& manifest, const ReadOptions& options) {
  auto index = with_shards(
      file, [&] { return std::make_unique<MergedIndex>(file, std::move(manifest.index), options); });
  index->has_checksum = true;
  const std::uint64_t bytes = index->shards().bytes();
  return {manifest.format, std::move(index), bytes, manifest.stamp};
}

Sharded open_pieces(const File& file, const ReadOptions& options) {
  if (is_torch_metadata(*file.reader)) {
    file.reader->fail(
        Code::kUnsupported,
        "torch's own FileSystemWriter saved this checkpoint. Load it as one tree, or into ranks "
        "with torch's FileSystemReader");
  }
  formats::Opened opened = formats::open_file(file.reader, options);
  if (!is_manifest(opened)) file.reader->fail(Code::kMismatch, "it is not a sharded checkpoint");
  const auto index = with_shards(
      file, [&] { return std::make_unique<MergedIndex>(file, std::move(opened.index), options); });
  return {index->shards().pieces(), index->metadata()};
}

}  // namespace keg::sets
