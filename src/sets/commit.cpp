#include "sets/commit.hpp"

#include <algorithm>
#include <charconv>

#include "formats/keg/keg.hpp"
#include "sets/pin.hpp"

namespace keg::sets {
namespace {

constexpr std::int64_t kRecordVersion = 1;

}  // namespace

Value CommitRecord::to_value(const Commit& commit) const {
  Map named;
  for (const auto& [name, value] : metrics) named.insert(name, value);
  const Value kind = deltas ? Value(*deltas == Deltas::kOverwrite ? "overwrite" : "smallest") : Value();
  return Map{{"version", kRecordVersion},   {"name", commit.name()}, {"time", time},
             {"metrics", std::move(named)}, {"files", files},        {"deltas", kind}};
}

Location record_location(const Location& folder, const Commit& commit) {
  return folder.child(kCommitsFolder).child(commit.name());
}

CommitRecord read_record(const Location& folder, const Commit& commit) {
  const Location location = record_location(folder, commit);
  const io::ReaderPtr file = store::try_open(location);
  if (!file) store::fail_missing(location);
  const Value tree = formats::native::open(file, {})->take_tree();
  const auto parse = [&](const auto& step) { return parsing(location.name(), "the commit record", step); };
  if (parse([&] { return tree["version"].as_int(); }) != kRecordVersion)
    file->fail(Code::kUnsupported,
               "it is a commit record of a later version than this release reads: upgrade tensorkeg");
  return parse([&] {
    CommitRecord record{.time = tree["time"].as_float(), .files = tree["files"].as_list()};
    for (const auto& [name, value] : tree["metrics"].as_map()) record.metrics[name.text()] = value.as_float();
    if (const Value& kind = tree["deltas"]; !kind.is_null())
      record.deltas = kind.as_string() == "overwrite" ? Deltas::kOverwrite : Deltas::kSmallest;
    const auto is_own = [&](const Value& pin) {
      return pin["size"].as_int() >= 0 && save_of_file(pin["name"].as_string()) == Save(commit);
    };
    if (tree["name"].as_string() != commit.name() || record.files.empty() ||
        !std::ranges::all_of(record.files, is_own) || record.files[0]["name"].as_string() != commit.file()) {
      fail(Code::kCorrupt, "it is that of another step");
    }
    return record;
  });
}

File open_step(const Location& folder, const Commit& commit, const CommitRecord& record, std::size_t file) {
  const Value& pin = record.files[file];
  const Location location = folder.child(pin["name"].as_string());
  const std::string holder = fmt::format("{}: step {}", folder.name(), commit.step);
  return {open_pinned(store::Siblings(location), pin, holder, "file"), location};
}

const Commit& expect_step(const Location& folder, const Catalog& catalog, std::optional<std::int64_t> step) {
  if (const Commit* commit = step ? catalog.find(*step) : catalog.latest()) return *commit;
  if (!step || catalog.steps.empty())
    fail(Code::kNotFound, "{}: the series has no step yet", printable(folder.name()));
  fail(Code::kNotFound, "{}: step {} {}. The series has {} from {} to {}", printable(folder.name()), *step,
       std::ranges::count(catalog.aside, *step, &Commit::step) != 0 ? "has been set aside" : "is not there",
       catalog.steps.size(), catalog.steps.front().step, catalog.steps.back().step);
}

File open_step(const Location& folder, std::optional<std::int64_t> step) {
  const Commit commit = expect_step(folder, list_steps(folder), step);
  return open_step(folder, commit, read_record(folder, commit));
}

std::optional<File> step_called(const Location& location) {
  if (const std::string& key = location.key(); key.ends_with('/') && location.name().ends_with('/'))
    return step_called({location.store(), key.substr(0, key.size() - 1),
                        location.name().substr(0, location.name().size() - 1)});
  constexpr std::string_view kStart = "step-";
  const std::string name = location.key().substr(location.key().rfind('/') + 1);
  const char* const end = name.data() + name.size();
  std::int64_t step = 0;
  if (!name.starts_with(kStart) || store::is_on_site(location)) return {};
  if (const auto read = std::from_chars(name.data() + kStart.size(), end, step);
      read.ptr != end || read.ec != std::errc())
    return {};
  const Location folder = location.sibling(location.is_local() && name == location.key() ? "." : "");
  try {
    if (!is_series(folder, store::list(folder))) return {};
  } catch (const Error& error) {
    if (error.code() != Code::kUnsupported) throw;
    return {};
  }
  return open_step(folder, step);
}

}  // namespace keg::sets
