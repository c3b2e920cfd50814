#include "archive/names.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/text.hpp"
#include "core/tree.hpp"

namespace keg::archive {
namespace {

bool has_items(const Value& value) {
  return value.kind() == Value::Kind::kList || value.kind() == Value::Kind::kTuple;
}

bool has_any_tensor(const Value& wrapped) {
  const Value& value = unwrap(wrapped);
  if (has_items(value)) return std::ranges::any_of(value.as_list(), has_any_tensor);
  if (value.kind() != Value::Kind::kMap) return value.is_tensor();
  return std::ranges::any_of(value.as_map(), has_any_tensor, &Entry::value);
}

bool is_ordered_dict(const Value& value) {
  return value.kind() == Value::Kind::kRecord && value.as_record().type == "collections.OrderedDict";
}

bool is_branch(const Value& value) {
  const Value& inside = unwrap(value);
  if (inside.is_tensor() || is_quantised_record(value)) return false;
  const bool is_dict = value.kind() == Value::Kind::kMap || is_ordered_dict(value);
  return is_dict && inside.kind() == Value::Kind::kMap ? !inside.as_map().empty() : has_any_tensor(inside);
}

void add_leaves(const Value& value, Leaf& here, std::vector<Leaf>& leaves) {
  if (!is_branch(value)) return leaves.push_back({here.path, to_string(here.path), value, here.holders});
  const auto descend = [&](Key key, const Value& child) {
    here.path.push_back(std::move(key));
    add_leaves(child, here, leaves);
    here.path.pop_back();
  };
  here.holders.push_back(&value);
  if (const Value& inside = unwrap(value); has_items(inside)) {
    for (std::size_t i = 0; i < inside.as_list().size(); ++i) descend(i, inside.as_list()[i]);
  } else {
    for (const auto& [key, child] : inside.as_map()) descend(key, child);
  }
  here.holders.pop_back();
}

// `entries` as the kind of container that `old` is. A list with holes stays a map, so that no name changes.
Value in_shape_of(const Value& old, Map entries) {
  const Value& inside = unwrap(old);
  const std::size_t old_size = has_items(inside) ? inside.as_list().size() : inside.as_map().size();
  const bool has_old_keys =
      std::ranges::all_of(entries, [&](const Entry& entry) { return inside.find(entry.key) != nullptr; });
  if (old.kind() == Value::Kind::kRecord) {
    const Record& record = old.as_record();
    const bool is_same = has_old_keys && entries.size() == old_size;
    Value contents = in_shape_of(record.value, std::move(entries));
    if (!is_same && !is_ordered_dict(old)) return contents;
    return Record{record.type, std::move(contents), has_old_keys ? record.extra : Value()};
  }
  std::int64_t next = 0;
  if (!has_items(old) ||
      !std::ranges::all_of(entries, [&](const Entry& one) { return one.key == Key(next++); }))
    return entries;
  List items;
  for (Entry& entry : entries) items.push_back(std::move(entry.value));
  return old.kind() == Value::Kind::kList ? Value(std::move(items)) : Value::tuple(std::move(items));
}

[[noreturn]] void refuse_collision(const Leaf& a, const Leaf& b, const std::string& file) {
  const std::string where =
      a.name == b.name ? "both be called " + quote(a.name)
                       : fmt::format("be {} and {}, one inside the other", quote(a.name), quote(b.name));
  fail(Code::kInvalidArgument, "{}: {} and {} would {}", printable(file), quote(a.old_name.value_or(a.name)),
       quote(b.old_name.value_or(b.name)), where);
}

// The leaves' paths agree in their first `depth` keys.
Value build_branch(const std::vector<Leaf*>& leaves, std::size_t depth, const std::string& file) {
  const auto last = std::ranges::find(leaves, depth, [](const Leaf* leaf) { return leaf->path.size(); });
  if (last != leaves.end()) {
    if (leaves.size() > 1) refuse_collision(**last, *leaves[last == leaves.begin() ? 1 : 0], file);
    return std::move((*last)->value);
  }
  Map entries;
  std::vector<std::vector<Leaf*>> groups;
  const Value* old = leaves.empty() ? nullptr : leaves[0]->holders[depth];
  for (Leaf* leaf : leaves) {
    if (entries.insert(leaf->path[depth], groups.size())) groups.emplace_back();
    groups[entries.find(leaf->path[depth])->as_int()].push_back(leaf);
    if (leaf->holders[depth] != old) old = nullptr;
  }
  for (Entry& entry : entries) entry.value = build_branch(groups[entry.value.as_int()], depth + 1, file);
  return old != nullptr ? in_shape_of(*old, std::move(entries)) : Value(std::move(entries));
}

}  // namespace

bool Leaf::is_tensor() const {
  return unwrap(value).is_tensor() && (value.is_tensor() || value.as_record().type != "numpy.scalar");
}

void Leaf::rename(std::string new_name) {
  if (new_name == name) return;
  std::string_view middle = new_name;
  std::size_t front = 0;
  std::size_t back = path.size();
  bool has_middle = true;
  for (; has_middle && back > 0; --back) {
    const std::string key = to_string(Path{path[back - 1]});
    has_middle = middle != key;
    if (has_middle && !middle.ends_with("." + key)) break;
    middle.remove_suffix(std::min(middle.size(), key.size() + 1));
  }
  for (; has_middle && front < back && front + 1 < path.size(); ++front) {
    const std::string key = to_string(Path{path[front]});
    if (middle == key && back < path.size())
      has_middle = false;
    else if (!middle.starts_with(key + "."))
      break;
    middle.remove_prefix(std::min(middle.size(), key.size() + 1));
  }
  const auto splice = [&](auto& items, auto between) {
    const auto at = items.erase(items.begin() + front, items.begin() + back);
    if (has_middle) items.insert(at, std::move(between));
  };
  splice(path, Key(middle));
  splice(holders, front < back ? holders[front] : nullptr);
  if (!old_name) old_name = name;
  name = std::move(new_name);
}

std::vector<Leaf> leaves_of(const Value& tree) {
  std::vector<Leaf> leaves;
  Leaf here{};
  add_leaves(tree, here, leaves);
  return leaves;
}

Value tree_of(std::vector<Leaf> leaves, const std::string& file) {
  std::unordered_map<std::string_view, const Leaf*> named;
  std::vector<Leaf*> all;
  for (Leaf& leaf : leaves) {
    const Leaf* first = named.try_emplace(leaf.name, &leaf).first->second;
    if (first != &leaf && (first->old_name || leaf.old_name)) refuse_collision(*first, leaf, file);
    all.push_back(&leaf);
  }
  return build_branch(all, 0, file);
}

}  // namespace keg::archive
