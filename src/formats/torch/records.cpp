#include "formats/torch/records.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/text.hpp"
#include "core/tree.hpp"
#include "formats/torch/dtypes.hpp"

namespace keg::formats::torch {
namespace {

bool has_type(const Value& value, std::string_view type) {
  return value.kind() == Value::Kind::kRecord && value.as_record().type == type;
}

bool is_mention(const Value& value) {
  return has_type(value, "pickle.Cycle") || has_type(value, "pickle.Reference");
}

// The elements of a quantised tensor are one byte or less.
bool may_be_quantised(const Value& value) {
  if (!unwrap(value).is_tensor()) return false;
  const DType dtype = unwrap(value).as_tensor().dtype();
  return dtype != DType::kBool && dtype.block_bytes() <= dtype.block_elements();
}

const Map* map_at(const Value& attributes, std::string_view key) {
  const Value* found = attributes.find({key});
  return found != nullptr && unwrap(*found).kind() == Value::Kind::kMap ? &unwrap(*found).as_map() : nullptr;
}

// Null unless it is a module. dill writes a class's code beside the state.
const Value* attributes_of_module(const Value& value) {
  if (value.kind() != Value::Kind::kRecord || has_type(value, "collections.OrderedDict")) return nullptr;
  for (const Value* attributes : {&value, value.find({"state"})}) {
    const auto has = [&](std::string_view key) { return attributes->find({key}) != nullptr; };
    if (attributes != nullptr && has("_parameters") && has("_buffers") && has("_modules")) return attributes;
  }
  return nullptr;
}

bool add_state(const Value& attributes, const std::string& prefix, Map& state) {
  // Each name repeats those of the modules above it.
  constexpr std::size_t kLongestPrefix = 1024;
  const Map* parameters = map_at(attributes, "_parameters");
  const Map* buffers = map_at(attributes, "_buffers");
  const Map* modules = map_at(attributes, "_modules");
  if (parameters == nullptr || buffers == nullptr || modules == nullptr || prefix.size() > kLongestPrefix)
    return false;

  std::unordered_set<std::string_view> passing;
  if (const Value* set = attributes.find({"_non_persistent_buffers_set"})) {
    if (unwrap(*set).kind() != Value::Kind::kList) return false;
    for (const Value& name : unwrap(*set).as_list()) {
      if (name.kind() == Value::Kind::kString) passing.insert(name.as_string());
    }
  }
  const auto add = [&](const Key& key, const Value& value) {
    if (value.is_null()) return true;
    const bool is_plain = has_type(value, "torch.nn.Parameter") && value.as_record().extra.is_null();
    return !is_mention(value) &&
           state.insert(prefix + to_string(key), is_plain ? value.as_record().value : value);
  };
  for (const auto& [key, value] : *parameters) {
    if (!add(key, value)) return false;
  }
  for (const auto& [key, value] : *buffers) {
    if (!passing.contains(key.text()) && !add(key, value)) return false;
  }
  return std::ranges::all_of(*modules, [&](const Entry& entry) {
    // One that pickles itself in its own way is kept as it is.
    const Value* inner = attributes_of_module(entry.value);
    return inner != nullptr ? add_state(*inner, prefix + to_string(entry.key) + ".", state)
                            : add(entry.key, entry.value);
  });
}

}  // namespace

bool is_meta_tensor(const Value& value) {
  return value.kind() == Value::Kind::kRecord &&
         (value.as_record().type == kMetaTensor || is_meta_tensor(value.as_record().value));
}

std::string_view as_one_tensor(const Value& value) {
  if (value.kind() != Value::Kind::kRecord) return {};
  const auto& [type, contents, extra] = value.as_record();
  if (is_meta_tensor(value)) return "the meta tensor, which has no values,";
  if (type == "torch.quantized" || type == "torch._utils._rebuild_qtensor")
    return "the quantised tensor, with its scale,";
  if (!sparse_parts(type).empty()) return "the sparse tensor";
  if (type == "torch.Tensor subclass" || type.starts_with("torch._tensor._rebuild_") ||
      type.starts_with("torch._utils._rebuild_")) {
    return "the tensor of several parts";
  }
  // Libraries keep a scale among the attributes of their own class of tensor.
  const Value* object = type == "pickle.WithState" ? contents.find("object") : nullptr;
  const bool is_subclass = type != "torch.Tensor" && type != "torch.nn.Parameter" && !extra.is_null();
  if (object != nullptr ? may_be_quantised(*object) : is_subclass && may_be_quantised(contents))
    return "the tensor, with attributes that may scale it,";
  return {};
}

std::optional<Map> state_dict_of(const Value& value) {
  const Value* attributes = attributes_of_module(value);
  Map state;
  if (attributes == nullptr || !add_state(*attributes, "", state)) return {};
  return state;
}

}  // namespace keg::formats::torch
