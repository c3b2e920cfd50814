#include "sets/outline.hpp"

#include <algorithm>
#include <unordered_set>

namespace keg::sets {
namespace {

constexpr std::string_view kReferenceType = "tensorkeg.Tensor";

// Calls `replace` with each tensor and each reference, and their paths.
void for_each_slot(Value& value, Path& path, const std::function<void(Value&)>& replace) {
  const auto descend = [&](Key key, Value& child) {
    path.push_back(std::move(key));
    for_each_slot(child, path, replace);
    path.pop_back();
  };
  const Value::Kind kind = value.kind();
  if (kind == Value::Kind::kTensor ||
      (kind == Value::Kind::kRecord && value.as_record().type == kReferenceType)) {
    replace(value);
  } else if (kind == Value::Kind::kRecord) {
    for_each_slot(value.as_record().value, path, replace);
  } else if (kind == Value::Kind::kMap) {
    for (Entry& entry : value.as_map()) descend(entry.key, entry.value);
  } else if (kind == Value::Kind::kList || kind == Value::Kind::kTuple) {
    for (std::size_t i = 0; i < value.as_list().size(); ++i) descend(i, value.as_list()[i]);
  }
}

}  // namespace

Value outline_of(const Value& tree, std::vector<formats::Named>& tensors) {
  Value outline = tree;
  Path path;
  std::unordered_set<std::string> names;
  for_each_slot(outline, path, [&](Value& slot) {
    std::string name = to_string(path);
    if (!slot.is_tensor()) fail(Code::kUnsupported, "the record type {} is reserved", quote(kReferenceType));
    if (!is_utf8(name))
      fail(Code::kUnsupported, "an index cannot hold the name {}, which is not UTF-8", quote(name));
    if (!names.insert(name).second)
      fail(Code::kUnsupported, "an index cannot hold two tensors whose paths both give the name {}",
           quote(name));
    tensors.push_back({name, slot.as_tensor()});
    slot = Record{std::string(kReferenceType), std::move(name)};
  });
  const auto is_named_tensor = [](const Entry& entry) {
    return !entry.key.is_int() && entry.value.is_tensor();
  };
  const bool is_flat =
      tree.kind() == Value::Kind::kMap && std::ranges::all_of(tree.as_map(), is_named_tensor);
  return is_flat ? Value() : std::move(outline);
}

Value fill_outline(Value outline, const Map& tensors, const io::Reader& index) {
  Path path;
  std::unordered_set<const Value*> used;
  for_each_slot(outline, path, [&](Value& slot) {
    const Value& name = slot.as_record().value;
    const Value* tensor = name.kind() == Value::Kind::kString ? tensors.find(name.as_string()) : nullptr;
    if (tensor == nullptr || !tensor->is_tensor() || !used.insert(tensor).second)
      index.fail(Code::kCorrupt, "no shard holds the tensor at {}", describe(path));
    slot = *tensor;
  });
  for (const auto& [key, tensor] : tensors) {
    if (used.contains(&tensor)) continue;
    index.fail(Code::kCorrupt, "tensor {} has no place in the tree. The shards may come from different saves",
               describe(key));
  }
  return outline;
}

}  // namespace keg::sets
