#include "engine/control.hpp"

#include <thread>

#include "engine/turns.hpp"
#include "support/values.hpp"

namespace keg::test {
namespace {

TEST(Control, RunsEachTaskOnceAndGivesNoTwoTheSameWorker) {
  for (const int threads : {1, 2, 7}) {
    std::vector<std::atomic<int>> runs(500);
    std::vector<std::atomic<int>> busy(threads);
    engine::Control().run(runs.size(), threads, [&](std::size_t task, int worker) {
      EXPECT_EQ(++busy.at(worker), 1);
      ++runs[task];
      std::this_thread::yield();
      --busy[worker];
    });
    for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
  }
}

TEST(Control, ThrowsTheLowestFailureAndLeavesNoTurnWaiting) {
  engine::Turns turns;
  std::vector<std::size_t> steps;
  const auto work = [&](std::size_t task, int) {
    const auto prepare = [&] {
      if (task >= 40) throw Error(Code::kIo, "task " + std::to_string(task) + ".");
    };
    turns.take(task, prepare, [&] { steps.push_back(task); });
  };
  EXPECT_FAILS(engine::Control().run(100, 5, work), Code::kIo, "task 40.");
  EXPECT_GE(steps.size(), 35);
  for (std::size_t i = 0; i < steps.size(); ++i) EXPECT_EQ(steps[i], i);
}

}  // namespace
}  // namespace keg::test
