#include <fmt/chrono.h>

#include <algorithm>
#include <thread>

#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/terminal.hpp"

// The commands that are about a series as a whole.
namespace keg::cli {
namespace {

std::string_view kind_of(const StepInfo& step) { return step.full_step == step.step ? "full" : "delta"; }

std::string time_text(double seconds) {
  constexpr double kYear10000 = 253402300800;
  if (!(seconds >= 0 && seconds < kYear10000)) return {};
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(static_cast<std::time_t>(seconds)));
}

void write_steps(const std::string& folder, const std::vector<StepInfo>& steps) {
  Json json;
  json.begin_object().field("series", Location::name_of(folder));
  for (const bool aside : {false, true}) {
    json.key(aside ? "aside" : "steps").begin_array();
    for (const StepInfo& step : steps) {
      if (step.is_aside != aside) continue;
      json.begin_object()
          .field("step", step.step)
          .field("kind", kind_of(step))
          .field("full_step", step.full_step)
          .field("file", step.file);
      if (step.damage) {
        json.field("error", explain(*step.damage)).end_object();
        continue;
      }
      Map metrics;
      for (const auto& [name, value] : step.metrics) metrics.insert(name, value);
      json.field("bytes", step.bytes)
          .field("time", time_text(step.time))
          .field("metrics", std::move(metrics))
          .end_object();
    }
    json.end_array();
  }
  json.end_object().finish();
}

void print_steps(const std::string& folder, const std::vector<StepInfo>& steps) {
  Table listed({">STEP", "KIND", ">SIZE", "TIME", "METRICS"});
  Table aside({">SET ASIDE", "KIND", ">SIZE", "TIME", "METRICS", "FILE"});
  for (const StepInfo& step : steps) {
    std::string metrics;
    for (const auto& [name, value] : step.metrics)
      metrics += fmt::format("{}{}={:.6g}", metrics.empty() ? "" : " ", printable(name), value);
    std::vector<std::string> row = {std::to_string(step.step), std::string(kind_of(step)),
                                    size_text(step.bytes), time_text(step.time), metrics};
    if (step.damage) row = {row[0], row[1], "", "", "DAMAGED: " + explain(*step.damage)};
    if (step.is_aside) row.push_back(step.file);
    (step.is_aside ? aside : listed).add(std::move(row));
  }
  print("{}: a series of {}\n", file_text(folder),
        count_text(std::ranges::count(steps, false, &StepInfo::is_aside), "step"));
  listed.print();
  aside.print();
}

}  // namespace

Status list_series(const Request& request) {
  const std::vector<StepInfo> steps = Checkpoints(request.file).describe();
  (request.json ? write_steps : print_steps)(request.file, steps);
  const bool any_damaged =
      std::ranges::any_of(steps, [](const StepInfo& step) { return step.damage && !step.is_aside; });
  return any_damaged ? Status::kDamagedOrDifferent : Status::kGood;
}

Status prune(const Request& request) {
  if (!is_series(request.file))
    throw Error(Code::kInvalidArgument, file_text(request.file) + ": it is not the folder of a series");
  const Pruned pruned = Checkpoints(request.file, request.series).prune(request.pruning);
  if (request.json) {
    Json()
        .begin_object()
        .field("dry_run", request.pruning.dry_run)
        .field("steps", List(pruned.steps.begin(), pruned.steps.end()))
        .field("files", List(pruned.files.begin(), pruned.files.end()))
        .end_object()
        .finish();
    return Status::kGood;
  }
  print("{}: {} {} and {}\n", file_text(request.file), request.pruning.dry_run ? "would remove" : "removed",
        count_text(pruned.steps.size(), "step"), count_text(pruned.files.size(), "file"));
  for (const std::int64_t step : pruned.steps) print("  step {}\n", step);
  for (const std::string& file : pruned.files) print("  {}\n", file);
  return Status::kGood;
}

Status follow(const Request& request) {
  constexpr std::chrono::seconds kPause(5);
  Mirror mirror(request.file, request.second_file, request.following);
  for (bool has_worked = false;;) {
    try {
      const std::optional<std::int64_t> step =
          mirror.update(request.once ? std::chrono::hours(0) : std::chrono::hours(1));
      if (step) print("{}: step {}\n", file_text(request.second_file), *step);
      flush_output();
      has_worked = true;
    } catch (const Error& error) {
      // An outage ends, and a damaged step has a successor. At the start, a mistake is likelier.
      const bool may_pass =
          error.code() == Code::kIo || error.code() == Code::kBase || status_of(error) != Status::kFailed;
      if (!has_worked || !may_pass) throw;
      print_error(explain(error));
      std::this_thread::sleep_for(kPause);
    }
    if (request.once) break;
  }
  static_cast<void>(Checkpoints(request.file).path());  // which throws if there is no step
  return Status::kGood;
}

}  // namespace keg::cli
