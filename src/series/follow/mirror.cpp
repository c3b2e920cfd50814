#include <fmt/ranges.h>

#include "archive/save.hpp"
#include "series/follow/follower.hpp"
#include "sets/pin.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace {

constexpr const char* kCommitKey = "tensorkeg.commit";
constexpr const char* kChoiceKey = "tensorkeg.choice";

std::string choice_in(const FollowOptions& options) {
  return fmt::format("{}:{}", options.branch, fmt::join(options.names, ","));
}

// Nothing, unless the file is whole and was written for the same tensors.
series::Held held_in(const Location& file, const FollowOptions& options) {
  try {
    const Archive archive =
        open(file, {.threads = options.threads, .limits = options.limits, .cancelled = options.cancelled});
    const Value* choice = archive.metadata().find(kChoiceKey);
    const Value* commit = archive.metadata().find(kCommitKey);
    if (archive.format() != "safetensors" || !archive.checks_header() || choice == nullptr ||
        commit == nullptr || *choice != Value(choice_in(options)))
      return {};
    Map weights = read(archive.tree(), {.threads = options.threads, .cancelled = options.cancelled}).as_map();
    return {sets::Commit::parse(commit->as_string()), {}, std::move(weights)};
  } catch (const Error& error) {
    if (!sets::is_damage(error.code())) throw;
    return {};
  }
}

}  // namespace

Mirror::Mirror(const Location& series, const Location& folder, FollowOptions options)
    : follower_(series, std::move(options)), file_(store::anchored(folder).child("model.safetensors")) {
  Follower::Impl& self = *follower_.impl_;
  if (!folder.is_local() || !self.options.into.is_null() || self.options.slices)
    fail(Code::kInvalidArgument, "{}: a mirror is a local folder of whole tensors", printable(folder.name()));
  if (store::exists(folder.child("model.safetensors.index.json"))) {
    fail(Code::kInvalidArgument,
         "{}: it has model.safetensors.index.json, so some servers would go on loading the shards that this "
         "lists. Remove those, or use another folder",
         printable(folder.name()));
  }
  self.keeps_own = true;
  self.held = held_in(file_, self.options);
}

std::optional<std::int64_t> Mirror::update(std::chrono::milliseconds timeout) {
  const Follower::Impl& self = *follower_.impl_;
  is_behind_ =
      follower_.prepare(is_behind_ ? std::chrono::milliseconds() : timeout).has_value() || is_behind_;
  if (!is_behind_) return {};
  follower_.commit();
  const sets::Commit& commit = self.held.commit.value();
  const WriteOptions options{
      .format = "safetensors",
      .metadata = Map{{"format", "pt"}, {kCommitKey, commit.name()}, {kChoiceKey, choice_in(self.options)}},
      .threads = self.options.threads,
      .limits = self.options.limits,
      .cancelled = self.options.cancelled};
  file_.store()->make_folder(file_.sibling(".").key(), true);
  archive::save_within(file_, self.held.own, options, {}, true);
  is_behind_ = false;
  return commit.step;
}

}  // namespace keg
