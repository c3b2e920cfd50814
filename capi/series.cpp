#include "options.hpp"
#include "values.hpp"

struct keg_checkpoints : keg::capi::Handle {
  static constexpr char kType[] = "keg_checkpoints";
  explicit keg_checkpoints(keg::Checkpoints opened) : Handle(kType), run(std::move(opened)) {}

  keg::Checkpoints run;
};

struct keg_follower : keg::capi::Handle {
  static constexpr char kType[] = "keg_follower";
  explicit keg_follower(keg::Follower made) : Handle(kType), follower(std::move(made)) {}

  keg::Follower follower;
};

struct keg_changes : keg::capi::Handle {
  static constexpr char kType[] = "keg_changes";
  explicit keg_changes(keg::Changes listed) : Handle(kType), changes(std::move(listed)) {}

  keg::Changes changes;
};

using namespace keg;
using namespace keg::capi;

namespace {

Metrics to_metrics(const keg_value* given) {
  Metrics metrics;
  if (given == nullptr) return metrics;
  for (const auto& [name, number] : value_of(given, "metrics").as_map()) {
    if (name.is_int()) throw Misuse{"the keys of metrics must be strings"};
    const bool is_int = number.kind() == Value::Kind::kInt;
    metrics[name.text()] = is_int ? static_cast<double>(number.as_int()) : number.as_float();
  }
  return metrics;
}

void tell_of(const Resumed& resumed, std::int64_t& step, keg_value** passed_over) {
  step = resumed.step.value_or(KEG_NO_STEP);
  if (passed_over == nullptr) return;
  List causes;
  for (const Error& damage : resumed.passed_over) causes.emplace_back(damage.what());
  *passed_over = new keg_value(std::move(causes));
}

}  // namespace

keg_status keg_checkpoints_new(const char* location, const keg_options* options, keg_checkpoints** out,
                               keg_error** error) {
  return giving(out, error, [&] {
    Options given(options);
    const Location folder = given.location(location);
    return new keg_checkpoints(Checkpoints(folder, given.for_series()));
  });
}

keg_status keg_checkpoints_save(keg_checkpoints* series, int64_t step, const keg_value* state,
                                const keg_value* metrics, keg_error** error) {
  return guarded(error, [&] {
    checked(series, "series").run.save(step, value_of(state, "state"), to_metrics(metrics));
  });
}

keg_status keg_checkpoints_wait(keg_checkpoints* series, keg_error** error) {
  return guarded(error, [&] { checked(series, "series").run.wait(); });
}

keg_status keg_checkpoints_close(keg_checkpoints* series, keg_error** error) {
  return guarded(error, [&] { checked(series, "series").run.close(); });
}

keg_status keg_checkpoints_resume(keg_checkpoints* series, const keg_options* options, int64_t* step,
                                  keg_value** state, keg_value** passed_over, keg_error** error) {
  offer(state, nullptr);
  offer(passed_over, nullptr);
  return guarded(error, [&] {
    present(step, "step");
    present(state, "state");
    Resumed resumed = checked(series, "series").run.resume(Options(options).for_opening(Into::kNewMemory));
    auto loaded = std::make_unique<keg_value>(std::move(resumed.state));
    tell_of(resumed, *step, passed_over);
    *state = loaded.release();
  });
}

keg_status keg_checkpoints_resume_into(keg_checkpoints* series, keg_value* destination,
                                       const keg_options* options, int64_t* step, keg_value** unmatched,
                                       keg_value** passed_over, keg_error** error) {
  offer(unmatched, nullptr);
  offer(passed_over, nullptr);
  return guarded(error, [&] {
    present(step, "step");
    Value& tree = checked(destination, "destination").edit();
    const ReadOptions read = Options(options).for_opening(Into::kTensors);
    Unmatched left;
    const auto restore = [&](const Location& file) { left = load_into(file, tree, read); };
    const Resumed resumed = checked(series, "series").run.resume_with(restore, read);
    auto lists = std::make_unique<keg_value>(to_lists(left));
    tell_of(resumed, *step, passed_over);
    if (unmatched != nullptr) *unmatched = lists.release();
  });
}

keg_status keg_checkpoints_load(keg_checkpoints* series, int64_t step, const keg_options* options,
                                keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    const std::optional<std::int64_t> chosen = step == KEG_NO_STEP ? std::nullopt : std::optional(step);
    return checked(series, "series").run.load(chosen, Options(options).for_opening(Into::kNewMemory));
  });
}

keg_status keg_checkpoints_rewind(keg_checkpoints* series, int64_t step, keg_error** error) {
  return guarded(error, [&] { checked(series, "series").run.rewind(step); });
}

keg_status keg_checkpoints_steps(const keg_checkpoints* series, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    const std::vector<std::int64_t> steps = checked(series, "series").run.steps();
    return List(steps.begin(), steps.end());
  });
}

keg_status keg_checkpoints_best(const keg_checkpoints* series, int64_t* out, keg_error** error) {
  return giving(out, error, [&] { return checked(series, "series").run.best().value_or(KEG_NO_STEP); });
}

keg_status keg_follower_new(const char* location, const keg_value* into, const keg_options* options,
                            keg_follower** out, keg_error** error) {
  return giving(out, error, [&] {
    Options given(options);
    const Location folder = given.location(location);
    FollowOptions follow = given.for_following();
    if (into != nullptr) follow.into = value_of(into, "into");
    return new keg_follower(Follower(folder, std::move(follow)));
  });
}

keg_status keg_follower_prepare(keg_follower* follower, uint32_t milliseconds, int64_t* step,
                                keg_error** error) {
  return guarded(error, [&] {
    present(step, "step");
    const std::chrono::milliseconds timeout(milliseconds);
    *step = checked(follower, "follower").follower.prepare(timeout).value_or(KEG_NO_STEP);
  });
}

keg_status keg_follower_changes(keg_follower* follower, keg_changes** out, size_t* count, keg_error** error) {
  return giving(out, error, [&] {
    Changes changes = checked(follower, "follower").follower.changes();
    *present(count, "count") = changes.size();
    return new keg_changes(std::move(changes));
  });
}

keg_status keg_changes_at(const keg_changes* changes, size_t position, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    const Change change = checked(changes, "changes").changes.at(position);
    return Value::tuple({change.name, change.indices, change.values});
  });
}

keg_status keg_follower_commit(keg_follower* follower, int64_t* step, keg_error** error) {
  return guarded(error, [&] {
    checked(follower, "follower").follower.commit();
    offer(step, follower->follower.step().value_or(KEG_NO_STEP));
  });
}
