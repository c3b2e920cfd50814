#include <algorithm>
#include <numeric>

#include "archive/step_order.hpp"
#include "core/cancel.hpp"
#include "core/tree.hpp"
#include "engine/control.hpp"
#include "sets/catalog.hpp"
#include "sets/folder.hpp"
#include "sets/manifest.hpp"
#include "sets/pin.hpp"
#include "store/access.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace {

void expect_loadable(const Location& file, const ReadOptions& options) {
  const Archive archive = open(file, options);
  for_each_tensor(archive.tree(), [&](const Tensor& tensor) {
    if (tensor.is_lazy() && storage_of(tensor).lacks_base)
      fail(Code::kBase, "{}: it is a delta, which does not load without its base", printable(file.name()));
  });
  if (options.verify) archive.verify();
}

class Search {
 public:
  Search(const Location& folder, const ReadOptions& options)
      : folder_(folder), options_(options), entries_(store::list(folder)) {
    if (sets::is_series(folder, entries_)) {
      std::erase_if(entries_,
                    [](const Store::Entry& entry) { return sets::save_of_file(entry.name).has_value(); });
      for (const sets::Commit& commit : sets::list_steps(folder).steps) entries_.push_back({commit.file()});
    }
    std::erase_if(entries_, [](const Store::Entry& entry) {
      return entry.name.find_first_of("0123456789") == std::string::npos || entry.name[0] == '.' ||
             sets::is_shard_name(entry.name) ||
             (!entry.is_folder && formats::by_extension(entry.name) == nullptr);
    });
  }

  Latest run() && {
    const std::vector<archive::Rank> ranks = rank_all();
    std::vector<std::size_t> order(ranks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::size_t i) -> const archive::Rank& { return ranks[i]; });
    std::optional<std::size_t> chosen;
    for (const std::size_t i : order) {
      if (ranks[i].empty() || (chosen && ranks[i] != ranks[*chosen])) break;
      if (!is_whole(entries_[i])) continue;
      if (chosen) {
        fail(Code::kInvalidArgument,
             "{}: {} and {} are of the same step: move one away, or name the one to resume from",
             printable(folder_.name()), quote(entries_[*chosen].name), quote(entries_[i].name));
      }
      chosen = i;
    }
    if (chosen) latest_.path = folder_.child(entries_[*chosen].name).name();
    if (!chosen && damage_) {
      // As "not found" it would pass for a new run.
      throw Error(damage_->code() == Code::kNotFound ? Code::kCorrupt : damage_->code(),
                  fmt::format("{}: none of its checkpoints can be loaded. The latest: {}",
                              printable(folder_.name()), damage_->what()));
    }
    return std::move(latest_);
  }

 private:
  [[nodiscard]] std::vector<archive::Rank> ranks() const {
    std::vector<std::string> names(entries_.size());
    std::ranges::transform(entries_, names.begin(), &Store::Entry::name);
    for (std::string& name : names) {
      if (const auto save = sets::save_of_file(name)) name = fmt::format("step-{}", save->step);
    }
    return archive::ranks_of(names, folder_.name());
  }

  // Folders with no tensors, such as those of logs, need no place in the order. Finding them takes a listing
  // each.
  std::vector<archive::Rank> rank_all() {
    try {
      std::vector<archive::Rank> all = ranks();
      if (std::ranges::none_of(all, &archive::Rank::empty)) return all;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again if no such folder is the cause
    }
    std::erase_if(entries_, [&](const Store::Entry& entry) {
      return entry.is_folder && sets::contents_of(folder_.child(entry.name)).files.empty();
    });
    return ranks();
  }

  // One that was killed early has nothing of the Trainer's own yet, but the others of its run have.
  [[nodiscard]] bool lacks_trainer_state(const Store::Entry& entry) const {
    const auto has_state = [&](const Store::Entry& one) {
      return one.is_folder && one.name.starts_with("checkpoint-") &&
             store::exists(folder_.child(one.name).child(sets::kTrainerState));
    };
    return entry.name.starts_with("checkpoint-") && !has_state(entry) &&
           std::ranges::any_of(entries_, has_state);
  }

  bool is_whole(const Store::Entry& entry) {
    const Location location = folder_.child(entry.name);
    sets::Contents contents = entry.is_folder ? sets::contents_of(location) : sets::Contents{{location}};
    if (!contents.unfinished && entry.is_folder && lacks_trainer_state(entry))
      contents.unfinished = sets::trainer_unfinished(location);
    if (!contents.unfinished && contents.files.empty())
      contents.unfinished.emplace(Code::kNotFound,
                                  printable(location.name()) + ": the folder holds no file of tensors");
    if (contents.unfinished) {
      // The run went on after it, so it was whole once.
      if (contents.is_cut && !latest_.refused.empty() && !damage_) damage_ = contents.unfinished;
      latest_.refused.push_back(*contents.unfinished);
      return false;
    }
    try {
      if (contents.damage) throw Error(*contents.damage);
      for (const Location& file : contents.files) expect_loadable(file, options_);
      return true;
    } catch (const Error& error) {
      // Resuming from an older checkpoint loses work, so only a fault of this one is a reason to.
      if (!sets::is_damage(error.code())) throw;
      latest_.refused.push_back(error);
      if (!damage_) damage_ = error;
      return false;
    }
  }

  const Location& folder_;
  const ReadOptions& options_;
  std::vector<Store::Entry> entries_;
  Latest latest_;
  std::optional<Error> damage_;  // of the latest that was once whole
};

}  // namespace

std::vector<Location> files_of(const Location& checkpoint) {
  if (!store::is_folder(checkpoint)) return {checkpoint};
  sets::Contents contents = sets::contents_of(checkpoint);
  if (contents.unfinished) throw Error(*contents.unfinished);
  if (contents.damage) throw Error(*contents.damage);
  return std::move(contents.files);
}

Latest latest_checkpoint(const Location& folder, const ReadOptions& options) {
  const CancelScope scope(options.cancelled);
  // A wrong option is refused even if the folder is empty.
  static_cast<void>(engine::Control(options));
  if (!options.format.empty()) static_cast<void>(formats::named(options.format));
  return Search(folder, options).run();
}

}  // namespace keg
