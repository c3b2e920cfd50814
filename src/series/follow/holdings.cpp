#include "series/follow/holdings.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "archive/match.hpp"
#include "core/text.hpp"

namespace keg::series {
namespace {

std::string head_of(const std::string& name) { return name.substr(0, name.find('.')); }

class Chooser {
 public:
  Chooser(const FollowOptions& options, const std::string& step) : options_(options), step_(step) {
    for (const std::string& name : options.names) was_found_[name] = false;
  }

  std::vector<Holding> choose(const Value& tree) && {
    const std::string prefix = options_.branch.empty() ? "" : options_.branch + ".";
    for_each_leaf(tree, [&](const Path& path, const Value& leaf) {
      const std::string name = to_string(path);
      if (leaf.is_tensor() && name.starts_with(prefix))
        add(name, name.substr(prefix.size()), leaf.as_tensor());
    });
    for (const std::string& name : options_.names) {
      if (!was_found_[name])
        refuse(Code::kNotFound, fmt::format("it has no tensor at or under {}", quote(prefix + name)));
    }
    if (all_.empty())
      refuse(Code::kNotFound,
             prefix.empty() ? "it has no tensors" : "it has no tensors under " + quote(options_.branch));
    return options_.into.is_null() ? std::move(all_) : with_destinations();
  }

 private:
  [[noreturn]] void refuse(Code code, const std::string& problem) const {
    fail(code, "{}: {}", printable(step_), problem);
  }

  bool is_chosen(const std::string& name, bool notes) {
    bool chosen = options_.names.empty();
    for (std::size_t end = 0; !options_.names.empty() && end != std::string::npos;) {
      const auto found = was_found_.find(name.substr(0, end = name.find('.', end + 1)));
      if (found == was_found_.end()) continue;
      found->second = found->second || notes;
      chosen = true;
    }
    return chosen;
  }

  void add(const std::string& stored_name, const std::string& name, const Tensor& tensor) {
    if (!is_chosen(name, true)) return;
    const Shape& whole = tensor.shape();
    const std::vector<Slice> slices = options_.slices ? options_.slices(name, whole) : std::vector<Slice>();
    Tensor wanted;
    try {
      if (std::ranges::count(slices, 1, &Slice::step) != std::ssize(slices))
        fail(Code::kInvalidArgument, "a follower's slices have steps of 1");
      wanted = tensor.slice(slices);
    } catch (const Error& error) {
      refuse(error.code(), fmt::format("tensor {}: {}", quote(name), error.what()));
    }
    Shape start(whole.size());
    for (std::size_t i = 0; i < slices.size(); ++i) {
      const std::int64_t given = slices[i].start.value_or(0);
      start[i] = std::clamp<std::int64_t>(given < 0 ? given + whole[i] : given, 0, whole[i]);
    }
    all_.push_back(
        {{name}, stored_name, tensor.dtype(), tensor.attributes(), whole, std::move(start), wanted.shape()});
    if (!wanted_.as_map().insert(name, std::move(wanted)))
      refuse(Code::kMismatch, "two of its tensors are called " + quote(name));
  }

  std::vector<Holding> with_destinations() {
    std::unordered_map<const Tensor*, std::size_t> number_of;
    for (const Entry& entry : wanted_.as_map()) number_of.emplace(&entry.value.as_tensor(), number_of.size());
    archive::Matcher matcher(wanted_, step_);
    std::vector<Holding> held;
    std::unordered_map<Tensor, std::pair<std::size_t, const Tensor*>, Tied, Tied> by_destination;
    std::unordered_set<Tensor, Tied, Tied> used;
    std::unordered_set<std::string> heads;
    bool picks_branches = options_.names.empty();
    for_each_leaf(options_.into, [&](const Path& path, const Value& leaf) {
      std::string name = to_string(path);
      if (!leaf.is_tensor() || !is_chosen(name, false)) return;
      picks_branches = picks_branches && path.size() > 1;
      heads.insert(head_of(name));
      const Tensor& destination = leaf.as_tensor();
      const Tensor* source = matcher.add(name, destination);
      if (source == nullptr) return;
      used.insert(*source);
      const auto [first, is_new] = by_destination.try_emplace(destination, held.size(), source);
      if (!is_new && first->second.second->is_tied_to(*source))
        return held[first->second.first].names.push_back(std::move(name));
      held.push_back(all_[number_of.at(source)]);
      held.back().live = destination;
    });
    if (const std::vector<Path> missing = matcher.missing(); !missing.empty())
      matcher.refuse_missing(missing);

    std::vector<Path> unused;
    for (const auto& [key, value] : wanted_.as_map()) {
      const bool is_left = picks_branches && !heads.empty() && !heads.contains(head_of(key.text()));
      if (!is_left && value.as_tensor().byte_size() != 0 && !used.contains(value.as_tensor()))
        unused.emplace_back(key.text());
    }
    if (!unused.empty()) {
      refuse(Code::kMismatch, fmt::format("there is no destination for {}. To hold only some tensors, give "
                                          "the option `names` or `branch`",
                                          archive::describe_some(unused)));
    }
    return held;
  }

  const FollowOptions& options_;
  const std::string& step_;
  std::unordered_map<std::string, bool> was_found_;
  std::vector<Holding> all_;
  // The lazy boxes of those, by name.
  Value wanted_ = Map();
};

}  // namespace

std::vector<Holding> choose_holdings(const Value& tree, const FollowOptions& options,
                                     const std::string& step) {
  return Chooser(options, step).choose(tree);
}

}  // namespace keg::series
