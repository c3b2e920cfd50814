#include "archive/restore.hpp"

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "archive/match.hpp"
#include "archive/modules.hpp"

// Which stored values go where, and which are left over. docs/python.md has the rules.
namespace keg::archive {
namespace {

using Kind = Value::Kind;

bool is_record(const Value& value, std::string_view type) {
  return value.kind() == Kind::kRecord && value.as_record().type == type;
}

bool is_placeholder(const Value& value) { return is_record(value, PreparedLoad::kPlaceholder); }
// NumPy's scalars are stored as tensors, but are numbers to their users.
bool is_scalar(const Value& value) { return is_record(value, "numpy.scalar"); }
bool is_map(const Value& value) { return unwrap(value).kind() == Kind::kMap; }
bool is_sequence(const Value& value) {
  return unwrap(value).kind() == Kind::kList || unwrap(value).kind() == Kind::kTuple;
}

// Whether `visit(key, child)` is true of any child. It stops at the first.
template <class Visit>
bool any_child(const Value& parent, const Visit& visit) {
  const Value& value = unwrap(parent);
  if (value.kind() == Kind::kMap) {
    for (const Entry& entry : value.as_map()) {
      if (visit(entry.key, entry.value)) return true;
    }
  } else if (is_sequence(value)) {
    for (std::size_t i = 0; i < value.as_list().size(); ++i) {
      if (visit(Key(i), value.as_list()[i])) return true;
    }
  }
  return false;
}

template <class Visit>
void each_child(const Value& parent, const Visit& visit) {
  any_child(parent, [&](const Key& key, const Value& child) { return visit(key, child), false; });
}

bool holds_tensors(const Value& stored) {
  if (is_scalar(stored)) return false;
  return unwrap(stored).is_tensor() ||
         any_child(stored, [](const Key&, const Value& child) { return holds_tensors(child); });
}

bool takes_tensors(const Value& destination) {
  return is_placeholder(destination) || unwrap(destination).is_tensor() ||
         any_child(destination, [](const Key&, const Value& child) { return takes_tensors(child); });
}

// The value whose keys, joined with ".", give `name`.
const Value* find_joined(const Value& parent, std::string_view name) {
  if (!is_map(parent) && !is_sequence(parent)) return nullptr;
  for (std::size_t dot = name.find('.');; dot = name.find('.', dot + 1)) {
    const std::string_view head = name.substr(0, dot);
    const Value* child = parent.find(head);
    std::int64_t number = 0;
    std::from_chars(head.begin(), head.end(), number);
    if (child == nullptr && head == std::to_string(number)) child = parent.find(number);
    if (dot == std::string_view::npos) return child;
    if (const Value* found = child != nullptr ? find_joined(*child, name.substr(dot + 1)) : nullptr)
      return found;
  }
}

// "layer#" for "layer12.weight". Empty if its first part has no number.
std::string series_of(std::string_view name) {
  std::string series;
  for (const char c : name.substr(0, name.find('.'))) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !series.ends_with('#')) series += is_digit ? '#' : c;
  }
  return series.find('#') != std::string::npos ? series : "";
}

class Planner {
 public:
  Planner(const Value& source, const Value& destination, const std::string& file, bool casts)
      : source_(source), destination_(destination), matcher_(source, file, casts) {}

  Restoration plan(bool strict) && {
    visit(destination_, &source_);
    std::vector<Path> missing = matcher_.missing();
    if (strict && !missing.empty()) matcher_.refuse_missing(missing);
    if (strict && !result_.unmatched.missing.empty()) {
      matcher_.refuse(Code::kNotFound, fmt::format("there is no value at {}. {}",
                                                   describe_some(result_.unmatched.missing), kLenient));
    }
    result_.unmatched.missing.insert(result_.unmatched.missing.begin(), missing.begin(), missing.end());
    find_unused();
    if (strict && !result_.unmatched.unused.empty()) refuse_unused();
    result_.copies = matcher_.copies();
    return std::move(result_);
  }

 private:
  static constexpr std::string_view kLenient = "To restore the rest, turn the option `strict` off";

  // `stored` is what the source has at the same path, if anything.
  void visit(const Value& wanted, const Value* stored) {
    if (unwrap(wanted).is_tensor()) {
      used_tensors_.insert(matcher_.add(path_, unwrap(wanted).as_tensor()));
      return;
    }
    if (stored == nullptr) stored = find_joined(source_, to_string(path_));
    if (is_placeholder(wanted)) return stored != nullptr ? take(*stored) : take_by_prefix();
    if (stored != nullptr && is_replaced_whole(wanted, *stored)) return take(*stored);
    if (is_map(wanted) ||
        (is_sequence(wanted) && (wanted.kind() != Kind::kRecord || takes_tensors(wanted)))) {
      return visit_children(wanted, stored);
    }
    if (stored == nullptr) {
      result_.unmatched.missing.push_back(path_);
    } else if (is_scalar(wanted) && stored->is_tensor() && stored->as_tensor().shape().empty()) {
      // A flat format has lost the record.
      take(*stored);
      result_.replacements.back().value = Record{"numpy.scalar", *stored};
    }
  }

  // Containers are otherwise kept, since the caller may have other references to them.
  static bool is_replaced_whole(const Value& wanted, const Value& stored) {
    if (takes_tensors(wanted) || holds_tensors(stored) || (is_map(wanted) && is_map(stored))) return false;
    const auto is_mutable = [](const Key&, const Value& item) {
      return is_map(item) || item.kind() == Kind::kList;
    };
    return wanted.kind() != Kind::kList || stored.kind() != Kind::kList ||
           wanted.as_list().size() != stored.as_list().size() || !any_child(wanted, is_mutable);
  }

  void visit_children(const Value& wanted, const Value* stored) {
    if (is_record(wanted, "dict") && stored != nullptr) expect_same_keys(wanted, *stored);
    each_child(wanted, [&](const Key& key, const Value& child) {
      path_.push_back(key);
      visit(child, stored != nullptr ? stored->find(key) : nullptr);
      path_.pop_back();
    });
    if (stored == nullptr && !any_child(wanted, [](const Key&, const Value&) { return true; }))
      result_.unmatched.missing.push_back(path_);
    if (stored == nullptr || path_.empty() || !is_map(wanted) || !is_map(*stored)) return;
    each_child(*stored, [&](const Key& key, const Value& child) {
      if (holds_tensors(child) || find_joined(wanted, to_string(key)) != nullptr || is_in_use(child)) return;
      path_.push_back(key);
      take(child);
      path_.pop_back();
    });
  }

  [[nodiscard]] bool is_in_use(const Value& stored) const {
    return used_values_.contains(&stored) ||
           any_child(stored, [&](const Key&, const Value& child) { return is_in_use(child); });
  }

  // A dict whose keys are not all strings and integers is a list of pairs, and so is matched by position.
  void expect_same_keys(const Value& wanted, const Value& stored) const {
    each_child(wanted, [&](const Key& position, const Value& pair) {
      const Value* key = stored.find({position, 0});
      if (key == nullptr || pair.find(0) == nullptr || *key == *pair.find(0)) return;
      matcher_.refuse(Code::kMismatch,
                      fmt::format("the dict at {} has other keys than its destination, or has "
                                  "them in another order",
                                  describe(path_)));
    });
  }

  void take(const Value& stored) {
    used_values_.insert(&stored);
    result_.replacements.push_back({path_, stored});
  }

  // In a flat file, a branch is the names that start with its own.
  void take_by_prefix() {
    const std::string prefix = to_string(path_) + ".";
    Map branch;
    each_child(source_, [&](const Key& key, const Value& child) {
      if (!key.text().starts_with(prefix)) return;
      used_values_.insert(&child);
      branch.insert(key.text().substr(prefix.size()), child);
    });
    if (branch.empty()) return result_.unmatched.missing.push_back(path_);
    result_.replacements.push_back({path_, std::move(branch)});
  }

  // Returns whether any part of it is used.
  bool list_unused(const Value& stored) {
    if (used_values_.contains(&stored)) return true;
    const Value& value = unwrap(stored);
    if (value.is_tensor() && used_tensors_.contains(&value.as_tensor())) return true;
    if (!is_map(value) && !is_sequence(value)) result_.unmatched.unused.push_back(path_);
    bool is_used = false;
    each_child(value, [&](const Key& key, const Value& child) {
      path_.push_back(key);
      is_used = list_unused(child) || is_used;
      path_.pop_back();
    });
    return is_used;
  }

  void find_unused() {
    if (!is_map(source_) || !is_map(destination_) || used_values_.contains(&source_)) {
      list_unused(source_);
      return;
    }
    // A state dict has tensors under dotted keys, or nothing but tensors. Anything else picks branches.
    bool has_tensors = false;
    bool has_dotted_tensors = false;
    bool has_branches = false;
    std::unordered_set<std::string> keys;
    std::unordered_set<std::string> series;
    each_child(destination_, [&](const Key& key, const Value& child) {
      const bool is_tensor = unwrap(child).is_tensor();
      has_tensors = has_tensors || is_tensor;
      has_dotted_tensors = has_dotted_tensors || (is_tensor && key.text().find('.') != std::string::npos);
      has_branches = has_branches || (!is_tensor && !is_placeholder(child) && takes_tensors(child));
      if (!is_tensor) keys.insert(to_string(key));
      if (!is_tensor) series.insert(series_of(to_string(key)));
    });
    series.erase("");
    const bool picks = has_tensors ? has_branches && !has_dotted_tensors : !keys.empty();

    std::vector<Path>& unused = result_.unmatched.unused;
    each_child(source_, [&](const Key& key, const Value& child) {
      const std::size_t before = unused.size();
      path_ = key;
      if (list_unused(child) || is_named(to_string(key), keys)) return;
      const bool is_loose = unwrap(child).is_tensor() && key.text().find('.') == std::string::npos;
      const bool is_further_layer = series.contains(series_of(to_string(key)));
      if (!holds_tensors(child) || (picks && !(has_tensors && is_loose) && !is_further_layer)) {
        unused.erase(unused.begin() + static_cast<std::ptrdiff_t>(before), unused.end());
      }
    });
  }

  // Whether a key of the source's root belongs to one of the destination's: "model.w" does to "model", unless
  // the source has that key too.
  bool is_named(const std::string& name, const std::unordered_set<std::string>& keys) const {
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const std::string head = name.substr(0, dot);
      if (keys.contains(head) && source_.find(head) == nullptr) return true;
    }
    return keys.contains(name);
  }

  [[noreturn]] void refuse_unused() const {
    const std::vector<Path>& unused = result_.unmatched.unused;
    if (is_map(destination_) && unwrap(destination_).as_map().empty()) {
      matcher_.refuse(Code::kInvalidArgument,
                      "the destination has no tensors to fill: use load to get new ones");
    }
    const bool is_optimizer = std::ranges::any_of(unused, [](const Path& path) {
      return path.size() >= 3 && path[path.size() - 3] == Key("state") && path[path.size() - 2].is_int();
    });
    matcher_.refuse(
        Code::kMismatch,
        fmt::format("there is no destination for {}. {}{}", describe_some(unused),
                    is_optimizer ? "Give an optimizer itself, in place of its state_dict(). " : "",
                    kLenient));
  }

  const Value& source_;
  const Value& destination_;
  Matcher matcher_;
  Path path_;
  std::unordered_set<const Tensor*> used_tensors_;
  std::unordered_set<const Value*> used_values_;
  Restoration result_;
};

}  // namespace

Restoration plan_restoration(const Value& source, const Value& destination, const std::string& file,
                             const ReadOptions& options) {
  const std::optional<Value> states = with_state_dicts(source, destination);
  return Planner(states ? *states : source, destination, file, options.cast).plan(options.strict);
}

}  // namespace keg::archive
