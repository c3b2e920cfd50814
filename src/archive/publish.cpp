#include <algorithm>
#include <random>
#include <unordered_set>

#include "archive/manifest.hpp"
#include "archive/merge.hpp"
#include "archive/save.hpp"
#include "io/file.hpp"
#include "io/folder.hpp"
#include "tensorkeg/archive.hpp"

// Writing the folder of a sharded checkpoint.
namespace keg {
namespace {

Value to_record(const Piece& piece) {
  List path;
  for (const Key& key : piece.path) path.push_back(key.is_int() ? Value(key.number()) : Value(key.text()));
  return Record{std::string(archive::kPieceType), piece.value,
                Map{{"path", std::move(path)},
                    {"whole", List(piece.whole.begin(), piece.whole.end())},
                    {"offset", List(piece.offset.begin(), piece.offset.end())}}};
}

// The keys serve listings and error messages, and nothing else.
Map to_tree(const std::vector<Piece>& pieces, const std::string& folder) {
  Map tree;
  for (const Piece& piece : pieces) {
    if (const std::string fault = archive::fault_of(piece); !fault.empty()) {
      fail(Code::kInvalidArgument, "{}: {}: {}", printable(folder), describe(piece.path), fault);
    }
    std::string key = to_string(piece.path);
    while (tree.find(key) != nullptr) key += fmt::format("#{}", tree.size());
    tree.insert(std::move(key), to_record(piece));
  }
  return tree;
}

// torch's reader would go on loading its own checkpoint, with no word of the newer one.
void make_own_folder(const std::string& folder, bool durable) {
  io::make_folders(folder, durable);
  if (!io::file_id(io::inside(folder, std::string(archive::kTorchMetadataName)))) return;
  fail(Code::kUnsupported,
       "{}: the folder holds a checkpoint of torch's own writer. Save into another, or remove it",
       printable(folder));
}

// Only the shards of the checkpoint that is replaced are known to be of no more use. Any other may belong to
// a save that is under way. A damaged manifest lists none.
std::vector<std::string> shards_listed_in(const std::string& manifest, const Limits& limits) {
  if (!io::file_id(manifest)) return {};
  std::vector<std::string> names;
  try {
    const archive::Opened opened = archive::open_bytes(io::open_file(manifest), {.limits = limits});
    if (!archive::is_manifest(opened)) return {};
    for (const Value& pin : opened.index->tree().as_list()) names.push_back(pin["name"].as_string());
  } catch (const Error& error) {
    if (error.code() == Code::kIo) throw;
    names.clear();
  }
  return names;
}

// Who may use the checkpoint that is being replaced: its manifest, and this rank's shard or else the first.
std::vector<io::Audience> audiences_before(const std::string& folder, const std::string& prefix,
                                           const Limits& limits) {
  const std::string manifest = io::inside(folder, std::string(archive::kManifestName));
  std::vector<std::string> names = shards_listed_in(manifest, limits);
  std::erase_if(names, [](const std::string& name) { return !archive::is_shard_name(name); });
  std::ranges::stable_partition(names, [&](const std::string& name) { return name.starts_with(prefix); });
  names.resize(std::min<std::size_t>(names.size(), 1));
  names.emplace_back(archive::kManifestName);
  std::vector<io::Audience> audiences;
  for (const std::string& name : names) {
    try {
      if (auto audience = io::open_file(io::inside(folder, name))->audience())
        audiences.push_back(std::move(*audience));
    } catch (const Error& error) {
      if (error.code() != Code::kNotFound) throw;
    }
  }
  return audiences;
}

}  // namespace

std::string save_shard(const std::string& folder, unsigned rank, const std::vector<Piece>& pieces,
                       const WriteOptions& options) {
  if (!options.base.is_null() || (!options.format.empty() && options.format != "keg")) {
    fail(Code::kUnsupported, "{}: a shard is always a .keg file, and cannot be a delta", printable(folder));
  }
  const Value tree = to_tree(pieces, folder);
  make_own_folder(folder, options.durable);
  // A new name each time leaves the previous checkpoint's shards alone.
  std::random_device random;
  const std::string prefix = fmt::format("shard-{:05}-", rank);
  std::string name = fmt::format("{}{:08x}{:08x}.keg", prefix, random(), random());
  archive::save_within(io::inside(folder, name), tree, options,
                       audiences_before(folder, prefix, options.limits));
  return name;
}

void publish_shards(const std::string& folder, const std::vector<std::string>& shards,
                    const WriteOptions& options) {
  TreeLimits counted(options.limits, folder);
  archive::check_options({}, options, counted);
  make_own_folder(folder, options.durable);
  const std::string manifest = io::inside(folder, std::string(archive::kManifestName));
  Value pins = List();
  for (const std::string& name : shards) {
    if (!archive::is_shard_name(name)) {
      fail(Code::kInvalidArgument, "{}: {} is not a name from save_shard", printable(folder), quote(name));
    }
    pins.as_list().push_back(archive::pin_of(name, *io::open_file(io::inside(folder, name))));
  }
  // What a reader would refuse is never published.
  counted.add_tree(
      archive::merge(archive::Shards(manifest, pins, {.limits = options.limits}).pieces(), folder));

  WriteOptions chosen{.metadata = options.metadata,
                      .durable = options.durable,
                      .atomic = options.atomic,
                      .limits = options.limits};
  chosen.metadata[archive::kManifestKey] = archive::kManifestVersion;
  const std::vector<std::string> before = shards_listed_in(manifest, options.limits);
  save(manifest, pins, chosen);

  const std::unordered_set<std::string_view> kept(shards.begin(), shards.end());
  for (const std::string& name : before) {
    if (archive::is_shard_name(name) && !kept.contains(name)) io::try_remove(io::inside(folder, name));
  }
}

}  // namespace keg
