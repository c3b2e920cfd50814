// Failures, deaths and second writers, at each point of a series' life.
#include "support/faults.hpp"

#include <atomic>

#include "series/runs.hpp"
#include "support/map_store.hpp"

namespace keg::test {
namespace {

const CheckpointOptions kPruning{.keep_last = 2, .full_every = 2};

// Saves one step after another, whatever fails. Returns the last that it was told is saved.
std::int64_t carry_on(const Location& folder, std::int64_t last, std::int64_t writer = 0) {
  std::int64_t saved = 0;
  try {
    Checkpoints run(folder, kPruning);
    for (std::int64_t step = run.resume().step.value_or(0) + 1; step <= last; ++step) {
      try {
        save_steps(run, step, step, writer);
        saved = step;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is not counted
      }
    }
    run.close();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as above
  }
  return saved;
}

void expect_sound(const Location& folder, std::int64_t saved) {
  const Steps steps = whole_steps(folder);
  ASSERT_FALSE(steps.empty());
  EXPECT_GE(steps.back(), saved);
  EXPECT_EQ(carry_on(folder, 12), 12);
  const Steps stored = stored_steps(folder);
  EXPECT_LE(stored.size(), 4U);
  EXPECT_GE(stored.front(), 9);
}

TEST(Series, AnyCallMayFailOrBeTheLast) {
  const auto no_sync = [](const Faults::Call& call) { return call.name == "fsync" ? EINVAL : 0; };
  for (const bool dies : {false, true}) {
    for (int failing = 0, calls = 1; failing <= calls; ++failing) {
      SCOPED_TRACE(failing);
      TempDir folder;
      std::int64_t saved = 0;
      {
        const Faults quick(no_sync);
        carry_on(folder.path(), 3);
      }
      {
        calls = 0;
        const Faults faults([&](const Faults::Call& call) {
          if (call.name == "close") return 0;
          const int number = calls++;
          return number == failing || (dies && number > failing) ? EIO : no_sync(call);
        });
        saved = carry_on(folder.path(), 6);
      }
      const Faults quick(no_sync);
      expect_sound(folder.path(), std::max<std::int64_t>(saved, 3));
    }
  }
}

TEST(Series, AFailureToReadIsNotANewRunNorAReasonToGoBack) {
  TempDir folder;
  carry_on(folder.path(), 3);
  for (int failing = 0, calls = 1; failing <= calls; ++failing) {
    calls = 0;
    const Faults faults(
        [&](const Faults::Call& call) { return call.name != "close" && calls++ == failing ? EIO : 0; });
    try {
      EXPECT_EQ(Checkpoints(folder.path()).resume().step, 3);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Code::kIo) << error.what();
    }
  }
  EXPECT_EQ(whole_steps(folder.path()), (Steps{2, 3}));
}

TEST(Series, RemovesNothingUntilAllBeforeItIsSynced) {
  TempDir folder;
  Checkpoints run(folder.path(), {.keep_last = 1});
  save_steps(run, 1, 1);
  std::string order;
  const Faults faults([&](const Faults::Call& call) {
    if (call.name == "fsync" || call.name == "renameat" || call.name == "unlinkat") order += call.name[0];
    return 0;
  });
  save_steps(run, 2, 2);
  // The file and its record, each synced around its rename. Then the old record, and the old file.
  EXPECT_TRUE(order == "frfffrffufu" || order == "frffrfufu") << order;
}

// The second writer does all its work between two requests of the first.
TEST(Series, ASecondWriterAtAnyMomentIsDetected) {
  enum Intruder { kResumes, kSavesLater, kRewinds };
  for (const Intruder intruder : {kResumes, kSavesLater, kRewinds}) {
    for (int at = 0, count = 1; at <= count; ++at) {
      SCOPED_TRACE(testing::Message() << intruder << " at " << at);
      const auto store = std::make_shared<MapStore>();
      const Location folder(store, "run");
      carry_on(folder, 3);
      std::atomic<int> requests = 0;
      std::atomic<bool> is_inside = false;
      std::int64_t second_saved = 0;
      store->before_each = [&] {
        if (is_inside || requests++ != at) return;
        is_inside = true;
        // On a thread of its own, as nothing of the first writer's call may reach it.
        std::async(std::launch::async, [&] {
          if (intruder == kResumes) second_saved = carry_on(folder, 7, 2);
          Checkpoints other(folder, kPruning);
          if (intruder == kRewinds) other.rewind(other.steps().front());
          if (intruder != kResumes) save_steps(other, second_saved = 8, 8, 2);
        }).get();
        is_inside = false;
      };
      store->before_change = [&](const std::string&) { store->before_each(); };
      const std::int64_t first_saved = carry_on(folder, 6, 1);
      count = requests;
      requests = at + 1;

      const Steps steps = whole_steps(folder);
      ASSERT_FALSE(steps.empty());
      EXPECT_GE(steps.back(), std::max(first_saved, second_saved));
      Steps writers;
      for (const std::int64_t step : steps)
        writers.push_back(Checkpoints(folder).load(step)["writer"].as_int());
      EXPECT_TRUE(std::ranges::is_sorted(writers));
    }
  }
}

TEST(Series, AWriterThatHasLostIsRefusedUntilItResumes) {
  const Location folder(std::make_shared<MapStore>(), "run");
  Checkpoints first(folder);
  Checkpoints second(folder);
  Checkpoints third(folder);
  save_steps(first, 1, 1);
  EXPECT_EQ(second.resume().step, 1);
  EXPECT_EQ(third.resume().step, 1);
  save_steps(first, 2, 2);
  EXPECT_FAILS(third.save(3, 1), Code::kMismatch, "another writer has made step 2");
  EXPECT_EQ(second.resume().step, 2);
  save_steps(second, 3, 3, 2);
  EXPECT_FAILS(save_steps(first, 4, 4), Code::kMismatch, "taken it over");
  EXPECT_FAILS(first.save(5, 1), Code::kMismatch, "taken it over");
  EXPECT_EQ(first.resume().step, 3);
  save_steps(first, 4, 4);
  EXPECT_EQ(whole_steps(folder), (Steps{1, 2, 3, 4}));
}

TEST(Series, AStepThatIsPrunedUnderAReaderIsNotDamage) {
  for (const int way : {0, 1, 2}) {
    for (int at = 0; at < 12; ++at) {
      const auto store = std::make_shared<MapStore>();
      const Location folder(store, "run");
      Checkpoints writer(folder, {.keep_last = 1});
      save_steps(writer, 1, 1);
      std::atomic<int> requests = 0;
      store->before_each = [&] {
        if (requests++ == at) std::async(std::launch::async, [&] { save_steps(writer, 2, 2); }).get();
      };
      Checkpoints reader(folder);
      Value state = way == 0 ? reader.load() : way == 1 ? reader.resume().state : Value();
      if (way == 2) reader.resume_with([&](const Location& step) { state = load(step); });
      EXPECT_EQ(state, state_at(state["step"].as_int()));
      requests = 100;
      save_steps(writer, 3, 3);
    }
  }
}

}  // namespace
}  // namespace keg::test
