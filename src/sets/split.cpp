#include "sets/split.hpp"

#include <unordered_map>

#include "core/tree.hpp"
#include "formats/gguf/gguf.hpp"
#include "sets/folder_names.hpp"

namespace keg::sets {
namespace {

// Each part has these. Its number counts from 0.
constexpr std::string_view kPartNumber = "split.no";
constexpr std::string_view kPartCount = "split.count";
constexpr std::string_view kTensorCount = "split.tensors.count";

std::optional<std::int64_t> stated(const formats::Opened& part, std::string_view key) {
  const Value* found = part.index->metadata().find({key});
  if (found == nullptr || unwrap(*found).kind() != Value::Kind::kInt || unwrap(*found).is_big_int())
    return {};
  return unwrap(*found).as_int();
}

void expect_part(const io::Reader& first, const Numbered& names, std::span<const formats::Opened> parts,
                 int i) {
  const formats::Opened& part = parts[i];
  const std::string name = quote(names.name(i + 1));
  if (part.format != &formats::gguf::kFormat || part.index->tree().kind() != Value::Kind::kMap)
    first.fail(Code::kCorrupt, "the shard {} is no part of a GGUF model", name);
  if (stated(part, kPartNumber).value_or(i) != i ||
      stated(part, kPartCount).value_or(names.count) != names.count ||
      stated(part, kPartCount).has_value() != stated(parts[0], kPartCount).has_value() ||
      stated(part, kTensorCount) != stated(parts[0], kTensorCount)) {
    first.fail(Code::kCorrupt,
               "the shard {} is not part {} of this model. The files may come from different saves", name,
               i + 1);
  }
}

formats::Opened joined(const io::Reader& first, const Numbered& names, std::span<const formats::Opened> parts,
                       const Limits& limits) {
  formats::Opened whole{parts[0].format};
  Map tensors;
  Map metadata;
  std::unordered_map<std::string_view, int> homes;
  for (int i = 0; i < names.count; ++i) {
    expect_part(first, names, parts, i);
    for (const auto& [key, tensor] : parts[i].index->tree().as_map()) {
      if (const auto [home, is_new] = homes.emplace(key.text(), i); !is_new) {
        first.fail(Code::kCorrupt, "tensor {} is in two shards, {} and {}", quote(key.text()),
                   quote(names.name(home->second + 1)), quote(names.name(i + 1)));
      }
      tensors.insert(key, tensor);
    }
    if (const Value& own = parts[i].index->metadata(); !own.is_null()) {
      for (const auto& [key, value] : own.as_map()) metadata.insert(key, value);
    }
    whole.bytes += parts[i].bytes;
    whole.stamp = io::stamp_with(whole.stamp, parts[i].stamp);
  }
  if (const auto count = stated(parts[0], kTensorCount); count && *count != std::ssize(tensors))
    first.fail(Code::kCorrupt, "its parts should hold {} tensors, but hold {}", *count, tensors.size());
  TreeLimits(limits, first.name()).add_entries(tensors.size() + metadata.size());

  // Written again it is one file, whose reader must not look for others.
  for (const std::string_view key : {kPartNumber, kPartCount, kTensorCount}) metadata.erase(key);
  if (!tensors.empty()) metadata.erase(formats::gguf::kPaddedKey);
  whole.index = std::make_unique<formats::Index>(std::move(tensors),
                                                 metadata.empty() ? Value() : Value(std::move(metadata)));
  return whole;
}

}  // namespace

formats::Opened with_other_parts(const File& file, formats::Opened opened, const ReadOptions& options) {
  if (opened.format != &formats::gguf::kFormat || !file.location) return opened;
  const std::string& key = file.location->key();
  const std::optional<Numbered> names = Numbered::of(key.substr(key.rfind('/') + 1));
  const std::int64_t count = stated(opened, kPartCount).value_or(names ? names->count : 0);
  const std::int64_t number = stated(opened, kPartNumber).value_or(names ? names->number - 1 : 0);
  const bool is_named_first = names && names->number == 1 && names->count > 1;
  if (count <= 1 || (number != 0 && !is_named_first)) return opened;
  if (!is_named_first || names->count != count) {
    file.reader->fail(Code::kUnsupported,
                      "it is the first of {} parts, and the others are found only if its name ends in "
                      "\"-00001-of-{:05}.gguf\". To read this part alone, give it as a stream or a buffer",
                      count, count);
  }
  std::vector<formats::Opened> parts(count);
  parts[0] = std::move(opened);
  const store::Siblings siblings(*file.location);
  with_shards(file, [&] {
    for_each_shard(*file.location, count - 1, options.threads, [&](std::size_t i) {
      parts[i + 1] = formats::open_file(open_shard(siblings, names->name(static_cast<int>(i) + 2)), options);
    });
  });
  return joined(*file.reader, *names, parts, options.limits);
}

}  // namespace keg::sets
