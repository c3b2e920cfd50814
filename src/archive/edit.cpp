#include "archive/edit.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>

#include "archive/modules.hpp"
#include "archive/names.hpp"
#include "archive/transform.hpp"
#include "core/cancel.hpp"
#include "core/text.hpp"
#include "core/tree.hpp"
#include "engine/cast.hpp"

namespace keg::archive {
namespace {

// A pattern also names itself, whatever characters it has, and all that lies under that name.
bool matches(const std::string& pattern, const std::string& name) {
  if (name.starts_with(pattern) && (name.size() == pattern.size() || name[pattern.size()] == '.'))
    return true;
  const auto terminated = [](std::string text) { return std::ranges::replace(text, '\0', '\1'), text; };
  return ::fnmatch(terminated(pattern).c_str(), terminated(name).c_str(), 0) == 0;
}

[[noreturn]] void refuse_idle(std::string_view option, const std::string& pattern,
                              const std::vector<Leaf>& leaves, const std::string& file) {
  // One name from each of the first few branches.
  std::string names;
  std::vector<std::string_view> starts;
  for (const Leaf& leaf : leaves) {
    const std::string_view start = std::string_view(leaf.name).substr(0, leaf.name.find('.'));
    if (starts.size() == 4 || std::ranges::count(starts, start) != 0) continue;
    names += (starts.empty() ? "" : ", ") + quote(leaf.name);
    starts.push_back(start);
  }
  fail(Code::kInvalidArgument, "{}: {} in the option `{}` matches no name. The names are like {}",
       printable(file), quote(pattern), option, names);
}

void select(std::vector<Leaf>& leaves, const ReadOptions& options, const std::string& file) {
  std::vector<bool> is_kept(leaves.size(), options.select.empty());
  const auto apply = [&](std::string_view option, const std::vector<std::string>& patterns, bool keeps) {
    for (const std::string& pattern : patterns) {
      bool is_used = false;
      for (std::size_t i = 0; i < leaves.size(); ++i) {
        check_cancelled_at_times();
        if (!matches(pattern, leaves[i].name)) continue;
        is_kept[i] = keeps;
        is_used = true;
      }
      if (!is_used) refuse_idle(option, pattern, leaves, file);
    }
  };
  apply("select", options.select, true);
  apply("exclude", options.exclude, false);
  std::vector<Leaf> kept;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (is_kept[i]) kept.push_back(std::move(leaves[i]));
  }
  if (kept.empty()) fail(Code::kInvalidArgument, "{}: the option `exclude` leaves nothing", printable(file));
  leaves = std::move(kept);
}

void rename(std::vector<Leaf>& leaves, const ReadOptions& options, const std::string& file) {
  struct Rule {
    const std::string* replacement;
    bool is_used = false;
  };
  std::unordered_map<std::string_view, Rule> rules;
  for (const auto& [prefix, replacement] : options.rename) {
    if (!rules.emplace(prefix, Rule{&replacement}).second)
      fail(Code::kInvalidArgument, "{}: the option `rename` has {} twice", printable(file), quote(prefix));
  }
  std::vector<std::string> names;
  for (const Leaf& leaf : leaves) {
    std::string& name = names.emplace_back(leaf.name);
    for (std::size_t size = 0; !rules.empty() && size <= leaf.name.size(); ++size) {
      const auto rule = rules.find(std::string_view(leaf.name).substr(0, size));
      if (rule == rules.end()) continue;
      rule->second.is_used = true;
      name = *rule->second.replacement + leaf.name.substr(size);
    }
  }
  for (const auto& [prefix, replacement] : options.rename) {
    if (!rules.at(prefix).is_used) refuse_idle("rename", prefix, leaves, file);
  }
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (options.rename_with) names[i] = options.rename_with(names[i]);
    if (names[i].empty() && !leaves[i].name.empty())
      fail(Code::kInvalidArgument, "{}: {} would be left with no name", printable(file),
           quote(leaves[i].name));
    leaves[i].rename(std::move(names[i]));
  }
}

void cast_all(std::vector<Leaf>& leaves, DType dtype) {
  std::unordered_map<Tensor, Tensor, Tied, Tied> done;
  for (Leaf& leaf : leaves) {
    if (!leaf.is_tensor()) continue;
    replace_tensors(leaf.value, [&](Tensor& tensor) {
      if (!engine::is_castable(tensor.dtype()) || tensor.dtype() == dtype) return;
      const auto [twin, is_first] = done.try_emplace(tensor);
      if (is_first) twin->second = cast(tensor, dtype);
      Attributes attributes = tensor.attributes();
      attributes.dtype_spelling.clear();
      tensor = twin->second.with_attributes(std::move(attributes));
    });
  }
}

bool goes_by_names(const ReadOptions& options) {
  return !options.select.empty() || !options.exclude.empty() || !options.rename.empty() ||
         options.rename_with || options.transform;
}

}  // namespace

bool has_edits(const ReadOptions& options) { return goes_by_names(options) || options.dtype; }

Value edited(const Value& tree, const ReadOptions& options, const std::string& file, Results results) {
  if (options.dtype) engine::expect_cast_target(*options.dtype);
  const std::optional<Value> states = goes_by_names(options) ? with_state_dicts(tree) : std::nullopt;
  std::vector<Leaf> leaves = leaves_of(states ? *states : tree);
  select(leaves, options, file);
  rename(leaves, options, file);
  if (options.dtype) cast_all(leaves, *options.dtype);
  if (options.transform) transform_all(leaves, options, file, results);
  return tree_of(std::move(leaves), file);
}

}  // namespace keg::archive
