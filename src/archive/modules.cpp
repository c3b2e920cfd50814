#include "archive/modules.hpp"

#include "core/tree.hpp"
#include "formats/torch/records.hpp"

namespace keg::archive {
namespace {

bool names_attributes(const Value& destination) {
  bool found = false;
  for_each_leaf(destination, [&](const Path& path, const Value&) {
    const std::string name = "." + to_string(path) + ".";
    for (const char* attribute : {"._modules.", "._parameters.", "._buffers."})
      found = found || name.find(attribute) != std::string::npos;
  });
  return found;
}

using States = std::vector<std::pair<Path, Map>>;

void find_modules(const Value& value, const Value* destination, Path& path, States& states) {
  const Value& inside = unwrap(value);
  const auto descend = [&](const Key& key, const Value& child) {
    if (unwrap(child).is_tensor()) return;
    path.push_back(key);
    find_modules(child, destination != nullptr ? destination->find(key) : nullptr, path, states);
    path.pop_back();
  };
  // Such a destination takes what is stored, whatever that is.
  const Value::Kind wanted = destination != nullptr ? unwrap(*destination).kind() : inside.kind();
  if (inside.kind() == Value::Kind::kList || inside.kind() == Value::Kind::kTuple) {
    if (wanted != Value::Kind::kList && wanted != Value::Kind::kTuple && wanted != Value::Kind::kMap) return;
    for (std::size_t i = 0; i < inside.as_list().size(); ++i) descend(i, inside.as_list()[i]);
  } else if (inside.kind() == Value::Kind::kMap && wanted == Value::Kind::kMap) {
    if (std::optional<Map> state = formats::torch::state_dict_of(value)) {
      states.emplace_back(path, std::move(*state));
      return;
    }
    for (const auto& [key, child] : inside.as_map()) descend(key, child);
  }
}

}  // namespace

std::optional<Value> with_state_dicts(const Value& source, const Value& destination) {
  Path path;
  States states;
  find_modules(source, destination.is_null() ? nullptr : &destination, path, states);
  if (states.empty() || names_attributes(destination)) return {};
  Value changed = source;
  for (auto& [place, state] : states) {
    Value* value = &changed;
    for (const Key& key : place) value = &(*value)[key];
    *value = std::move(state);
  }
  return changed;
}

}  // namespace keg::archive
