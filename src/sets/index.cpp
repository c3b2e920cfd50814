#include "sets/index.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/tree.hpp"
#include "io/json.hpp"
#include "sets/folder_names.hpp"
#include "sets/outline.hpp"
#include "store/access.hpp"

namespace keg::sets {
namespace {

using WeightMap = std::vector<std::pair<std::string, std::string>>;

WeightMap parse_weight_map(const io::Reader& index, const Limits& limits) {
  using Event = io::JsonEvent;
  if (index.size() > limits.max_header_bytes) {
    index.fail(Code::kLimit, "the index takes more than {} bytes (the limit max_header_bytes)",
               limits.max_header_bytes);
  }
  const Bytes text = index.read(0, index.size());
  TreeLimits counted(limits, index.name());
  WeightMap weights;
  bool inside = false;
  bool found = false;
  io::parse_json(formats::without_byte_order_mark(as_text(text)), index, "the index", 128,
                 [&](const Event& event) {
                   if (event.depth == 1 && event.kind == Event::kKey) inside = event.text == "weight_map";
                   if (!inside) return;
                   found = found || (event.depth == 1 && event.kind == Event::kObject);
                   if (event.depth < 2) return;
                   if (event.kind == Event::kKey) {
                     counted.add_entries(1);
                     weights.emplace_back(event.text, "");
                   } else if (event.kind == Event::kString && !weights.empty()) {
                     weights.back().second = event.text;
                   } else {
                     index.fail(Code::kCorrupt, "its weight_map is not a map from tensors to file names");
                   }
                 });
  if (!found)
    index.fail(Code::kUnknownFormat, "it is a JSON document with no weight_map, not a file of tensors");
  return weights;
}

// The name of the next shard, and after the last the first.
std::optional<std::string> next_in_series(const std::string& name) {
  const std::optional<Numbered> shard = Numbered::of(name);
  return shard ? std::optional(shard->name(shard->number % shard->count + 1)) : std::nullopt;
}

class ShardedIndex final : public formats::Index {
 public:
  ShardedIndex(const io::Reader& index, const store::Siblings& siblings, const ReadOptions& options)
      : Index(Map()) {
    const WeightMap weights = parse_weight_map(index, options.limits);
    for (const auto& [tensor, file] : weights) {
      if (!tree_.as_map().insert(tensor, nullptr)) {
        index.fail(Code::kCorrupt, "tensor {} appears twice in the weight_map", quote(tensor));
      }
      if (!stays_inside(file))
        index.fail(Code::kCorrupt, "the shard {} is not inside the index's folder", quote(file));
      shards_.try_emplace(file);
    }

    // Some writers count from 0, or skip shards that came out empty, so only a shard that is there counts.
    for (const auto& [file, shard] : shards_) {
      const std::optional<std::string> next = next_in_series(file);
      const io::ReaderPtr unlisted = next && !shards_.contains(*next) ? siblings.open(*next) : nullptr;
      if (unlisted && formats::open_file(unlisted, options).index->tree() != Value(Map())) {
        index.fail(Code::kCorrupt, "it lists the shard {}, but not {}, which holds more of the model",
                   quote(file), quote(next.value()));
      }
    }

    open_all(siblings, options);
    std::unordered_map<std::string, const std::string*> homes;
    for (const auto& [file, shard] : shards_) {
      const Value& tree = unwrap(shard.index->tree());
      if (tree.kind() != Value::Kind::kMap)
        index.fail(Code::kCorrupt, "the shard {} holds no named tensors", quote(file));
      for (const auto& [key, value] : tree.as_map()) {
        if (const auto [home, is_new] = homes.emplace(to_string(Path{key}), &file); !is_new) {
          index.fail(Code::kCorrupt, "tensor {} is in two shards, {} and {}", quote(home->first),
                     quote(*home->second), quote(file));
        }
        tree_[key] = value;
      }
      if (shard.index->metadata().is_null()) continue;
      if (metadata_.is_null()) metadata_ = Map();
      for (const auto& [key, value] : shard.index->metadata().as_map()) metadata_.as_map().insert(key, value);
    }
    for (const auto& [tensor, file] : weights) {
      if (const auto home = homes.find(tensor); home == homes.end() || *home->second != file) {
        index.fail(Code::kCorrupt,
                   "tensor {} is not in the shard {}, where the index puts it. The files may come "
                   "from different saves",
                   quote(tensor), quote(file));
      }
    }
    if (shards_.empty()) index.fail(Code::kCorrupt, "its weight_map is empty");
    // Another format has the key only because a lone shard was converted.
    if (shards_.begin()->second.format->name == "keg" && metadata_.find(kOutlineKey) != nullptr)
      tree_ = fill_outline(take_metadata(kOutlineKey), tree_.as_map(), index);
  }

  void verify_framing() const override {
    for (const auto& [file, shard] : shards_) shard.index->verify_framing();
  }

  static formats::Opened finish(std::unique_ptr<ShardedIndex> index, std::uint64_t stamp) {
    const formats::Format* format = index->shards_.begin()->second.format;
    std::uint64_t bytes = 0;
    index->has_checksum = true;
    for (const auto& [file, shard] : index->shards_) {
      index->has_checksum = index->has_checksum && shard.index->has_checksum;
      bytes += shard.bytes;
      stamp = io::stamp_with(stamp, shard.stamp);
    }
    return {format, std::move(index), bytes, stamp};
  }

 private:
  void open_all(const store::Siblings& siblings, const ReadOptions& options) {
    std::vector<decltype(shards_)::value_type*> all;
    all.reserve(shards_.size());
    for (auto& one : shards_) all.push_back(&one);
    for_each_shard(siblings.member(), all.size(), options.threads, [&](std::size_t i) {
      all[i]->second = formats::open_file(open_shard(siblings, all[i]->first), options);
      static_cast<void>(all[i]->second.index->tree());
    });
  }

  std::map<std::string, formats::Opened> shards_;
};

}  // namespace

bool is_shard_index(std::string_view head) {
  // No binary format goes this long without a control character.
  head = formats::without_byte_order_mark(head);
  const std::size_t first = head.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && head[first] == '{' &&
         std::ranges::all_of(head,
                             [](unsigned char c) { return c >= ' ' || c == '\t' || c == '\r' || c == '\n'; });
}

std::vector<std::string> shards_in_index(const io::Reader& index, const Limits& limits) {
  std::vector<std::string> files;
  for (auto& [tensor, file] : parse_weight_map(index, limits)) files.push_back(std::move(file));
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

formats::Opened open_index(const File& index, const ReadOptions& options) {
  if (!index.location) {
    index.reader->fail(Code::kUnknownFormat,
                       "it is JSON, not a file of tensors. If it is an index of shards, open it by its path");
  }
  const store::Siblings siblings(*index.location);
  return ShardedIndex::finish(
      with_shards(index, [&] { return std::make_unique<ShardedIndex>(*index.reader, siblings, options); }),
      index.reader->stamp());
}

}  // namespace keg::sets
