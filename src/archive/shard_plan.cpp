#include "archive/shard_plan.hpp"

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <unordered_map>

#include "formats/safetensors/safetensors.hpp"
#include "sets/outline.hpp"

namespace keg::archive {

ShardPlan::ShardPlan(const Value& tree, const formats::Format& format, const WriteOptions& options,
                     std::uint64_t most) {
  const bool is_keg = &format != &formats::safetensors::kFormat;
  std::vector<formats::Named> tensors;
  if (!is_keg) tensors = formats::safetensors::tensors_to_write(tree, options);
  Value outline = is_keg ? sets::outline_of(tree, tensors) : Value();
  if (tensors.empty()) fail(Code::kUnsupported, "there are no tensors to put into shards");

  // Tensors are tied only within one file, where a .keg stores them once.
  std::unordered_map<Tensor, std::size_t, Tied, Tied> twins;
  for (auto& [name, tensor] : tensors) {
    const auto has_room = [&, size = tensor.byte_size()](const Shard& shard) {
      return shard.bytes + size <= most || shard.bytes == 0 || size == 0;
    };
    const auto twin = twins.find(tensor);
    const bool joins = twin != twins.end() && (is_keg || has_room(shards_[twin->second]));
    if (!joins && (shards_.empty() || !has_room(shards_.back())))
      shards_.push_back({.metadata = options.metadata});
    const std::size_t home = joins ? twin->second : shards_.size() - 1;
    if (!joins || !is_keg) shards_[home].bytes += tensor.byte_size();
    shards_[home].tensors[name] = tensor;
    twins[tensor] = home;
    homes_.emplace_back(std::move(name), home);
  }
  if (options.metadata.find(sets::kOutlineKey) != nullptr)
    fail(Code::kInvalidArgument, "the metadata key {} is reserved for shards: use another",
         quote(sets::kOutlineKey));
  if (!outline.is_null()) shards_[0].metadata[sets::kOutlineKey] = std::move(outline);
}

std::uint64_t ShardPlan::bytes() const {
  std::uint64_t total = 0;
  for (const Shard& shard : shards_) total += shard.bytes;
  return total;
}

std::string ShardPlan::index(const std::vector<std::string>& files) const {
  rapidjson::StringBuffer buffer;
  rapidjson::PrettyWriter<rapidjson::StringBuffer> json(buffer);
  json.SetIndent(' ', 2);
  json.StartObject();
  json.Key("metadata");
  json.StartObject();
  json.Key("total_size");
  json.Uint64(bytes());
  json.EndObject();
  json.Key("weight_map");
  json.StartObject();
  for (const auto& [name, home] : homes_) {
    json.Key(name.data(), name.size());
    json.String(files[home].data(), files[home].size());
  }
  json.EndObject();
  json.EndObject();
  return std::string(buffer.GetString(), buffer.GetSize()) + '\n';
}

}  // namespace keg::archive
