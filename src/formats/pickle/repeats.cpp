#include "formats/pickle/repeats.hpp"

#include <algorithm>

namespace keg::formats::pickle {

const void* address(Item item) {
  if (item.kind >= Item::kObject) return item.object;
  return item.kind >= Item::kList ? static_cast<const void*>(item.list) : item.string;
}

bool is_instance(Item item) {
  if (item.kind != Item::kObject) return false;
  const Item::Kind state = item.object->state.kind;
  const std::string_view type = item.object->callable.global();
  return (state == Item::kDict || state == Item::kTuple) && type != "collections.OrderedDict" &&
         type != "argparse.Namespace" && !type.starts_with("numpy.") && !type.starts_with("__torch__.");
}

Repeats::Role Repeats::role_of(Item item, std::string_view key) const {
  if (steps_.empty()) return Role::kOther;
  const Step& parent = steps_.back();
  if (is_instance(parent.item) && address(item) == address(parent.item.object->state)) return Role::kState;
  if (parent.role == Role::kSubmodules && is_instance(item)) return Role::kSubmodule;
  if (parent.role != Role::kState) return Role::kOther;
  if (key == "_modules") return Role::kSubmodules;
  const bool is_registry = key == "_parameters" || key == "_buffers" || key == "_non_persistent_buffers_set";
  return is_registry ? Role::kRegistry : Role::kOther;
}

std::optional<Repeats::Mention> Repeats::enter(Item item, std::string_view key, std::string_view path,
                                               Size total) {
  const Role role = role_of(item, key);
  const bool is_held = !steps_.empty() && steps_.back().is_held;
  const std::size_t top_module = role != Role::kOther ? steps_.back().top_module : steps_.size();
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (address(steps_[i].item) != address(item)) continue;
    if (i >= top_module) steps_.back().has_circle = true;
    steps_.back().reach = std::min(steps_.back().reach, i);
    return Mention{"pickle.Cycle", path.substr(0, steps_[i].path_length)};
  }
  if (const auto first = large_.find(address(item));
      first != large_.end() && (is_held || first->second.is_in_cycle)) {
    const bool is_circular = role == Role::kSubmodule && first->second.has_circle;
    if (is_circular) steps_.back().has_circle = true;
    if (role == Role::kOther || is_circular || total.values > most_values_)
      return Mention{"pickle.Reference", first->second.path};
  }
  steps_.push_back({item, role, is_held || is_instance(item), top_module, path.size(), total});
  return {};
}

std::size_t Repeats::leave(std::string_view path, Size total, bool is_tensor) {
  const Step step = steps_.back();
  steps_.pop_back();
  if (step.has_circle && step.role != Role::kOther) steps_.back().has_circle = true;
  const bool reaches_above = step.reach < steps_.size();
  if (reaches_above) steps_.back().reach = std::min(steps_.back().reach, step.reach);
  const Size size{total.values - step.total_before.values, total.bytes - step.total_before.bytes};
  if (!(step.is_held || reaches_above) || is_tensor || !size.is_large()) return 0;
  const auto [first, is_new] = large_.try_emplace(address(step.item));
  first->second.has_circle = first->second.has_circle || step.has_circle;
  first->second.is_in_cycle = first->second.is_in_cycle || !step.is_held;
  if (is_new) first->second.path = path;
  return is_new ? path.size() : 0;
}

}  // namespace keg::formats::pickle
