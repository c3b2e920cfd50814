#include "series/ledger.hpp"

#include <algorithm>
#include <mutex>

#include "sets/pin.hpp"

namespace keg::series {
namespace {

// A cut that sets nothing aside only guards against a commit that its writer was about to make.
constexpr int kIdleCutsKept = 8;

std::string name_of_latest(const sets::Catalog& catalog) {
  return catalog.latest() != nullptr ? catalog.latest()->name() : "";
}

void remove_all(const Location& folder, const std::vector<std::string>& names) {
  sets::for_each_shard(folder, names.size(), 0,
                       [&](std::size_t i) { store::remove(folder.child(names[i])); });
}

std::vector<std::string> names_of(const std::vector<sets::Save>& saves, const Files& files) {
  std::vector<std::string> names;
  for (const sets::Save& save : saves) std::ranges::copy(files.at(save), std::back_inserter(names));
  return names;
}

// Steps after the latest that must have been committed, as in a copy that was made while the run went on: a
// writer that stops in the middle of a save leaves just one, and does not close.
std::vector<sets::Commit> find_orphans(const Files& files, const sets::Catalog& catalog,
                                       const std::vector<Claim>& claims) {
  std::vector<sets::Save> later = unreachable(files, catalog);
  std::erase_if(later, [&](const sets::Save& save) {
    return catalog.latest() == nullptr || save < *catalog.latest() || save.step <= catalog.latest()->step ||
           std::ranges::any_of(catalog.cuts, [&](const sets::Cut& cut) { return cut.covers(save); });
  });
  std::vector<sets::Commit> orphans;
  for (const sets::Save& save : later) {
    if (std::ranges::count(later, save.term, &sets::Save::term) > 1 ||
        std::ranges::count(claims, Claim{save.term, Claim::kClosed}) != 0)
      orphans.push_back({save, save.term == catalog.latest()->term ? catalog.latest()->root : save.step});
  }
  return orphans;
}

}  // namespace

void read_records(const Location& folder, const std::vector<sets::Commit>& commits,
                  const std::function<void(std::size_t, const sets::CommitRecord&)>& visit,
                  const std::function<void(std::size_t, const Error&)>& damaged) {
  std::mutex mutex;
  sets::for_each_shard(folder, commits.size(), 0, [&](std::size_t i) {
    try {
      const sets::CommitRecord record = sets::read_record(folder, commits[i]);
      const std::lock_guard lock(mutex);
      visit(i, record);
    } catch (const Error& error) {
      if (!sets::is_damage(error.code())) throw;
      const std::lock_guard lock(mutex);
      if (error.code() != Code::kNotFound) damaged(i, error);
    }
  });
}

Location Ledger::in_commits(const std::string& name) const {
  return folder_.child(sets::kCommitsFolder).child(name);
}

void Ledger::refuse(const std::string& what) {
  is_writer_ = false;
  refusal_ = what;
  fail(Code::kMismatch, "{}: {}. A series has one writer at a time: stop the other, and resume",
       printable(folder_.name()), refusal_);
}

void Ledger::expect_undisturbed(const sets::Catalog& now) {
  const sets::Commit* latest = now.latest();
  if (!known_latest_ || *known_latest_ == name_of_latest(now)) return;
  // A commit can succeed, and its answer be lost.
  if (latest != nullptr && !term_.empty() && own_terms_.contains(latest->term)) return;
  refuse(latest != nullptr ? fmt::format("another writer has made step {} the latest", latest->step)
                           : "its steps have been removed");
}

void Ledger::expect_current() {
  const std::vector<Claim> claims = claims_.list();
  if (claims.empty()) refuse("this writer's claim is gone, so the folder has been moved or emptied");
  if (claims.back().state == Claim::kDismissed) refuse("another process has rewound it");
  if (claims.back() != Claim{term_}) refuse("another writer has taken it over");
}

void Ledger::expect_next(std::int64_t step) {
  if (!refusal_.empty()) refuse(refusal_);
  if (!is_writer_) {
    catalog_ = sets::list_steps(folder_);
    expect_undisturbed(catalog_);
  }
  if (const sets::Commit* latest = catalog_.latest(); latest != nullptr && step <= latest->step) {
    fail(Code::kInvalidArgument,
         "{}: cannot save step {}, since the series has got to step {}. Resume from it, rewind it, or use "
         "another folder",
         printable(folder_.name()), step, latest->step);
  }
}

Files Ledger::list_files() const {
  Files files;
  for (Store::Entry& entry : store::list(folder_)) {
    if (const auto save = sets::save_of_file(entry.name); save && !entry.is_folder)
      files[*save].push_back(std::move(entry.name));
  }
  return files;
}

// The claim comes before the listing, and an earlier writer looks at the claims after each commit. So each
// step that it took for saved is in the listing, and the cut sets aside any that it commits later.
std::vector<std::string> Ledger::take_over(const WriteOptions& write) {
  std::vector<Claim> earlier = claims_.list();
  if (!term_.empty() && !earlier.empty() && earlier.back().term >= term_ &&
      (earlier.back().state == Claim::kDismissed || !own_terms_.contains(earlier.back().term))) {
    refuse("another writer has taken it over");
  }
  term_ = sets::term_after(std::max({term_, catalog_.last_term, earlier.empty() ? "" : earlier.back().term}));
  own_terms_.insert(term_);
  claims_.add({term_}, write);
  folder_.store()->make_folder(folder_.child(sets::kCommitsFolder).key(), write.durable);
  earlier = claims_.list();
  if (earlier.empty() || earlier.back() != Claim{term_})
    refuse("another writer has started at the same time");
  earlier.pop_back();

  const sets::Catalog before = std::exchange(catalog_, sets::list_steps(folder_));
  if (!known_latest_) known_latest_ = name_of_latest(before);
  expect_undisturbed(catalog_);
  known_latest_ = name_of_latest(catalog_);
  const bool any_died = std::ranges::any_of(earlier, [&](const Claim& claim) {
    return std::ranges::count(earlier, Claim{claim.term, Claim::kClosed}) == 0;
  });
  files_ = list_files();
  std::erase_if(files_, [&](const auto& save) { return save.first.term >= term_; });
  const std::vector<sets::Commit> orphans = find_orphans(files_, catalog_, earlier);
  if (any_died || !orphans.empty()) {
    const sets::Cut cut{
        std::max(earlier.empty() ? "" : earlier.back().term, orphans.empty() ? "" : orphans.back().term),
        catalog_.latest() != nullptr ? catalog_.latest()->step + 1 : 0};
    put_mark(in_commits(cut.name()), write);
    catalog_.cuts.push_back(cut);
  }
  for (const sets::Commit& orphan : orphans) {
    put_mark(in_commits(orphan.name()), write);
    catalog_.aside.push_back(orphan);
  }
  return clear_leftovers(earlier, any_died, write);
}

// A store that lets nothing be removed can still be saved to.
std::vector<std::string> Ledger::clear_leftovers(const std::vector<Claim>& earlier, bool any_died,
                                                 const WriteOptions& write) {
  const std::vector<sets::Save> loose = unreachable(files_, catalog_);
  std::vector<std::string> names = names_of(loose, files_);
  try {
    if (!names.empty() && write.durable) store::sync_folder(folder_.child(sets::kCommitsFolder));
    remove_all(folder_, names);
    for (const sets::Save& save : loose) files_.erase(save);
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
    return {};
  }
  for (const Claim& claim : earlier) claims_.try_remove(claim);
  int idle = 0;
  for (auto cut = catalog_.cuts.rbegin(); cut != catalog_.cuts.rend(); ++cut) {
    const auto covers = [&](const sets::Commit& commit) { return cut->covers(commit); };
    if (std::ranges::none_of(catalog_.aside, covers) && ++idle > kIdleCutsKept)
      store::try_remove(in_commits(cut->name()));
  }
  auto* const uploads = dynamic_cast<store::KeepsUploads*>(folder_.store().get());
  try {
    if (any_died && uploads != nullptr) {
      uploads->abort_uploads(folder_.key(), [&](std::string_view name) {
        const std::optional<sets::Save> save = sets::save_of_file(name);
        return save && save->term < term_;
      });
    }
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
  }
  return names;
}

sets::Save Ledger::begin(std::int64_t step, const WriteOptions& write) {
  if (std::exchange(is_writer_, false)) {
    expect_current();
  } else {
    take_over(write);
    if (catalog_.latest() != nullptr && catalog_.latest()->step >= step) expect_next(step);
  }
  return {term_, step};
}

void Ledger::commit(const sets::Commit& commit, const sets::CommitRecord& record, const WriteOptions& write) {
  expect_current();
  save(in_commits(commit.name()), record.to_value(commit),
       {.durable = write.durable, .atomic = write.atomic, .cancelled = write.cancelled});
  expect_current();
  if (catalog_.steps.empty()) put_mark(folder_.child(sets::kWritersFolder).child(sets::kHasSteps), write);
  catalog_.steps.push_back(commit);
  catalog_.last_term = term_;
  known_latest_ = commit.name();
  for (const Value& pin : record.files) files_[commit].push_back(pin["name"].as_string());
  if (!options_.best_by.empty()) scores_[commit] = record.metrics.at(options_.best_by);
  is_writer_ = true;
}

const Scores& Ledger::scores_of(const std::vector<sets::Commit>& steps, bool strict) {
  std::vector<sets::Commit> unread;
  std::ranges::copy_if(steps, std::back_inserter(unread),
                       [&](const sets::Commit& step) { return !scores_.contains(step); });
  const auto note = [&](std::size_t i, const sets::CommitRecord& record) {
    const auto found = record.metrics.find(options_.best_by);
    scores_[unread[i]] = found != record.metrics.end() ? std::optional(found->second) : std::nullopt;
  };
  read_records(folder_, unread, note, [&](std::size_t /*step*/, const Error& error) {
    if (strict) throw error;
  });
  return scores_;
}

// The records go first, so that no step is ever listed without its files.
Pruned Ledger::prune_kept(bool aside, const WriteOptions& write) {
  if (!prunes(options_) && !aside) return {};
  if (options_.keep_best > 0) scores_of(catalog_.steps, false);
  sets::Catalog after = catalog_;
  std::vector<sets::Commit> going = take_unkept(after.steps, scores_, options_);
  if (aside) std::ranges::move(std::exchange(after.aside, {}), std::back_inserter(going));
  const std::vector<sets::Save> loose = unreachable(files_, after);
  Pruned pruned{.files = names_of(loose, files_)};
  std::vector<std::string> records;
  for (const sets::Commit& commit : going) {
    pruned.steps.push_back(commit.step);
    records.push_back(commit.name());
  }
  if (!is_writer_ || (records.empty() && loose.empty())) return pruned;

  const Location commits = folder_.child(sets::kCommitsFolder);
  remove_all(commits, records);
  if (write.durable) store::sync_folder(commits);
  catalog_ = std::move(after);
  for (const sets::Commit& commit : going) scores_.erase(commit);
  remove_all(folder_, pruned.files);
  for (const sets::Save& save : loose) files_.erase(save);
  return pruned;
}

Pruned Ledger::prune(const PruneOptions& how) {
  if (!refusal_.empty()) refuse(refusal_);
  if (is_writer_ && !how.dry_run) {
    expect_current();
    return prune_kept(how.aside, options_.write);
  }
  Ledger other(folder_, options_);
  other.catalog_ = sets::list_steps(folder_);
  if (how.dry_run) {
    other.files_ = list_files();
    return other.prune_kept(how.aside, options_.write);
  }
  const std::vector<Claim> claims = claims_.list();
  if (!how.take_over && !claims.empty() && !own_terms_.contains(claims.back().term) &&
      claims_.may_be_live(claims.back())) {
    fail(Code::kMismatch,
         "{}: its writer has not closed it, and may still be running. If it has ended, give the option "
         "`take_over`",
         printable(folder_.name()));
  }
  const std::vector<std::string> leftovers = other.take_over(options_.write);
  own_terms_.insert(other.term_);
  other.is_writer_ = true;
  Pruned pruned = other.prune_kept(how.aside, options_.write);
  other.close();
  std::ranges::copy(leftovers, std::back_inserter(pruned.files));
  return pruned;
}

// It takes no claim, and what it writes depends only on `seen`. So any number of processes can resume at
// once, and one of them then save.
void Ledger::continue_from(const sets::Commit* step, const sets::Catalog& seen) {
  if (step != seen.latest()) {
    const auto expect_no_newer = [&] {
      const sets::Catalog now = sets::list_steps(folder_);
      if (now.find(step->step) == nullptr || sets::Save(*now.latest()) > sets::Save(*seen.latest()))
        refuse("another writer has changed it meanwhile");
    };
    expect_no_newer();
    is_writer_ = false;
    // A writer that has not committed yet has a later term than any step.
    const std::vector<Claim> claims = claims_.list();
    const sets::Cut cut{std::max(seen.last_term, claims.empty() ? "" : claims.back().term), step->step + 1};
    claims_.add({cut.term, Claim::kDismissed}, options_.write);
    expect_no_newer();
    put_mark(in_commits(cut.name()), options_.write);
  }
  refusal_.clear();
  const std::string name = step != nullptr ? step->name() : "";
  if (is_writer_ && known_latest_ == name && claims_.list() == std::vector<Claim>{{term_}}) return;
  known_latest_ = name;
  is_writer_ = false;
  term_.clear();
}

void Ledger::close() {
  if (term_.empty() || !refusal_.empty()) return;
  // After a failure, its successor has to clear up as after a death.
  const Claim claim{std::exchange(term_, {}),
                    std::exchange(is_writer_, false) ? Claim::kClosed : Claim::kDismissed};
  claims_.add(claim, options_.write);
}

}  // namespace keg::series
