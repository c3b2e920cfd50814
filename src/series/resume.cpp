#include "series/resume.hpp"

#include <algorithm>

#include "archive/endpoints.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "sets/open.hpp"
#include "sets/pin.hpp"

namespace keg::series {
namespace {

// Null if there is none. Otherwise its code and its message.
Value damage_in(const Location& folder, const sets::Commit& commit, const std::function<void()>& read) {
  try {
    read();
    return {};
  } catch (const Error& error) {
    // An object that is pruned while it is read has been "replaced or removed".
    if (!sets::is_damage(error.code()) && (error.os_error() != ESTALE || !has_left(folder, commit))) throw;
    // As "not found" it would pass for a new run.
    return List{static_cast<int>(error.code() == Code::kNotFound ? Code::kCorrupt : error.code()),
                error.what()};
  }
}

}  // namespace

void check_step(const Location& folder, const sets::Commit& commit, std::size_t rank, std::size_t ranks,
                const ReadOptions& options) {
  const sets::CommitRecord record = sets::read_record(folder, commit);
  for (std::size_t i = rank; i < record.files.size(); i += ranks) {
    const formats::Opened opened = sets::open(sets::open_step(folder, commit, record, i), options);
    const bool is_manifest = i == 0 && record.files.size() > 1;
    std::vector<Tensor> tensors;
    for_each_tensor(opened.index->tree(), [&](const Tensor& tensor) { tensors.push_back(tensor); });
    if (is_manifest) continue;
    engine::Control control(options);
    engine::verify(tensors, control);
  }
}

Value load_step(const Location& folder, const sets::Commit& commit, const ReadOptions& options) {
  const sets::File file = sets::open_step(folder, commit, sets::read_record(folder, commit));
  return archive::load_file(file, options);
}

bool has_left(const Location& folder, const sets::Commit& commit) {
  const sets::Catalog now = sets::list_steps(folder);
  return now.find(commit.step) == nullptr || now.find(commit.step)->term != commit.term;
}

Resumed resume(const Location& folder, const Team& team, Ledger& ledger,
               const std::function<void(const Location&)>& restore, const ReadOptions& options) {
  Resumed resumed;
  sets::Catalog catalog;                // of rank 0
  const sets::Commit* tried = nullptr;  // in it
  const std::size_t ranks = team.on_each([] { return Value(); }).size();
  for (bool lists = true;;) {
    const Value name = team.on_first([&] {
      if (lists) catalog = sets::list_steps(folder);
      const std::size_t left = catalog.steps.size() - resumed.passed_over.size();
      tried = left > 0 ? &catalog.steps[left - 1] : nullptr;
      return tried != nullptr ? tried->name() : "";
    });
    const std::optional<sets::Commit> commit = sets::Commit::parse(name.as_string());
    if (!commit) break;

    // The search then starts again.
    const auto was_pruned = [&] {
      lists = team.on_first([&] { return has_left(folder, *commit); }).as_bool();
      if (lists) resumed.passed_over.clear();
      return lists;
    };
    const List damage = team.on_each([&] {
      return damage_in(folder, *commit, [&] {
        if (restore) return check_step(folder, *commit, team.rank(), ranks, options);
        resumed.state = load_step(folder, *commit, options);
      });
    });
    const auto found = std::ranges::find_if_not(damage, &Value::is_null);
    if (found == damage.end()) {
      try {
        if (restore) team.on_each([&] { return restore(folder.child(commit->file())), Value(); });
        resumed.step = commit->step;
        break;
      } catch (const std::exception&) {
        if (!was_pruned()) throw;
        continue;
      }
    }
    resumed.state = {};
    resumed.passed_over.emplace_back(
        static_cast<Code>((*found)[0].as_int()),
        fmt::format("step {} is damaged: {}", commit->step, (*found)[1].as_string()));
    was_pruned();
  }
  if (!resumed.step && !resumed.passed_over.empty()) {
    fail(resumed.passed_over[0].code(), "{}: none of its steps can be loaded. The latest: {}",
         printable(folder.name()), resumed.passed_over[0].what());
  }
  team.on_first([&] { return ledger.continue_from(tried, catalog), Value(); });
  return resumed;
}

}  // namespace keg::series
