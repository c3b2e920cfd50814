#include <algorithm>
#include <random>
#include <unordered_set>

#include "archive/endpoints.hpp"
#include "archive/save.hpp"
#include "core/cancel.hpp"
#include "sets/main_file.hpp"
#include "sets/manifest.hpp"
#include "sets/merge.hpp"
#include "sets/pin.hpp"
#include "store/access.hpp"
#include "tensorkeg/archive.hpp"

// The folder of a sharded checkpoint.
namespace keg {
namespace {

// torch's reader would go on loading its own checkpoint, with no word of the newer one.
void make_own_folder(const Location& folder, bool durable) {
  folder.store()->make_folder(folder.key(), durable);
  // A store lets a key be both, and a load would go on taking the object.
  if (!folder.is_local() && store::look(folder).file)
    fail(Code::kInvalidArgument, "{}: it is a file, not a folder. Save under another name, or remove it",
         printable(folder.name()));
  if (!store::exists(folder.child(sets::kTorchMetadataName))) return;
  fail(Code::kUnsupported,
       "{}: the folder holds a checkpoint of torch's own writer. Save into another, or remove it",
       printable(folder.name()));
}

// Only the shards of the checkpoint that is replaced are known to be of no more use. Any other may belong to
// a save that is under way. A damaged manifest lists none.
std::vector<std::string> shards_listed_in(const Location& manifest, const Limits& limits) {
  std::vector<std::string> names;
  try {
    const io::ReaderPtr reader = store::try_open(manifest);
    if (!reader) return {};
    const formats::Opened opened = formats::open_file(reader, {.limits = limits});
    if (!sets::is_manifest(opened)) return {};
    for (const Value& pin : opened.index->tree().as_list()) names.push_back(pin["name"].as_string());
  } catch (const Error& error) {
    if (error.code() == Code::kIo || error.code() == Code::kCancelled) throw;
    names.clear();
  }
  std::erase_if(names, std::not_fn(sets::is_shard_name));
  return names;
}

// Who may use the checkpoint that is being replaced: its manifest, and this rank's shard or else the first.
std::vector<io::Audience> audiences_before(const Location& folder, const std::string& prefix,
                                           const Limits& limits) {
  if (!folder.is_local()) return {};
  std::vector<std::string> names = shards_listed_in(folder.child(sets::kManifestName), limits);
  std::ranges::stable_partition(names, [&](const std::string& name) { return name.starts_with(prefix); });
  names.resize(std::min<std::size_t>(names.size(), 1));
  names.emplace_back(sets::kManifestName);
  std::vector<io::Audience> audiences;
  for (const std::string& name : names) {
    const io::ReaderPtr file = store::try_open(folder.child(name));
    if (auto audience = file ? file->audience() : std::nullopt) audiences.push_back(std::move(*audience));
  }
  return audiences;
}

}  // namespace

void archive::save_manifest(const Location& manifest, const Value& pins, const WriteOptions& options) {
  // What a reader would refuse is never published.
  const sets::Shards opened(manifest, pins, {.threads = options.threads, .limits = options.limits});
  TreeLimits counted(options.limits, manifest.name());
  counted.add_tree(options.metadata, 0, true);
  counted.add_tree(sets::merge(opened.pieces(), manifest.name()));

  WriteOptions chosen{.metadata = options.metadata,
                      .durable = options.durable,
                      .atomic = options.atomic,
                      .limits = options.limits,
                      .cancelled = options.cancelled};
  chosen.metadata[sets::kManifestKey] = sets::kManifestVersion;
  save(manifest, pins, chosen);
}

std::string save_shard(const Location& folder, unsigned rank, const std::vector<Piece>& pieces,
                       const WriteOptions& options) {
  if (!options.base.is_null() || (!options.format.empty() && options.format != "keg")) {
    fail(Code::kUnsupported, "{}: a shard is always a .keg file, and cannot be a delta",
         printable(folder.name()));
  }
  const CancelScope scope(options.cancelled);
  const Value tree = sets::shard_tree(pieces, folder.name());
  make_own_folder(folder, options.durable);
  // A new name each time leaves the previous checkpoint's shards alone.
  std::random_device random;
  const std::string prefix = fmt::format("shard-{:05}-", rank);
  std::string name = fmt::format("{}{:08x}{:08x}.keg", prefix, random(), random());
  archive::save_within(folder.child(name), tree, options, audiences_before(folder, prefix, options.limits));
  return name;
}

void publish_shards(const Location& folder, const std::vector<std::string>& shards,
                    const WriteOptions& options) {
  const CancelScope scope(options.cancelled);
  TreeLimits counted(options.limits, folder.name());
  archive::check_options({}, options, counted);
  make_own_folder(folder, options.durable);
  const Location manifest = folder.child(sets::kManifestName);
  Value pins = List(shards.size());
  sets::for_each_shard(manifest, shards.size(), options.threads, [&, &list = pins.as_list()](std::size_t i) {
    if (!sets::is_shard_name(shards[i])) {
      fail(Code::kInvalidArgument, "{}: {} is not a name from save_shard", printable(folder.name()),
           quote(shards[i]));
    }
    const io::ReaderPtr shard = store::try_open(folder.child(shards[i]));
    if (!shard) store::fail_missing(folder.child(shards[i]));
    list[i] = sets::pin_of(shards[i], *shard);
  });
  const std::vector<std::string> before = shards_listed_in(manifest, options.limits);
  archive::save_manifest(manifest, pins, options);

  const std::unordered_set<std::string_view> kept(shards.begin(), shards.end());
  sets::for_each_shard(manifest, before.size(), options.threads, [&](std::size_t i) {
    if (!kept.contains(before[i])) store::try_remove(folder.child(before[i]));
  });
}

Sharded open_sharded(const Location& folder, const ReadOptions& options) {
  const CancelScope scope(options.cancelled);
  return sets::open_pieces(Input::Impl::open(sets::manifest_in(folder)), options);
}

}  // namespace keg
