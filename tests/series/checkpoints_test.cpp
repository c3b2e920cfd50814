#include <algorithm>
#include <barrier>
#include <cmath>
#include <thread>

#include "series/runs.hpp"
#include "support/children.hpp"

namespace keg::test {
namespace {

namespace fs = std::filesystem;

TEST(Checkpoints, ANewRunHasNothingAndWritesNothing) {
  TempDir folder;
  Checkpoints run(folder / "run", {.best_by = "loss"});
  EXPECT_FALSE(run.resume().step || run.latest() || run.best());
  EXPECT_FAILS(run.load(), Code::kNotFound, "no step yet");
  run.close();
  EXPECT_TRUE(folder.names().empty());
}

TEST(Checkpoints, SavesWhatTheStateWasAtTheCall) {
  TempDir folder;
  Checkpoints run(folder.path());
  Value state = state_at(1);
  state["tied"] = state["slow"];
  run.save(1, state, {{"loss", 0.5}}, WriteOptions{.metadata = Map{{"by", "test"}}});
  state["slow"].as_tensor().values<float>()[0] = 9;
  const Value loaded = run.load();
  EXPECT_EQ(loaded["slow"], state_at(1)["slow"]);
  EXPECT_TRUE(loaded["slow"].as_tensor().is_tied_to(loaded["tied"].as_tensor()));
  EXPECT_EQ(open(folder / "step-1").metadata(), Value(Map{{"by", "test"}}));
  const StepInfo step = run.describe().at(0);
  EXPECT_EQ(step.metrics, (Metrics{{"loss", 0.5}}));
  EXPECT_EQ(step.bytes, fs::file_size(folder / step.file));
}

TEST(Checkpoints, KeepsWhatItsOptionsSayAndWhatThoseNeed) {
  const double losses[] = {5, 1, NAN, 4, 1, 9, 3, 3, 2, 2, 2};
  const struct {
    CheckpointOptions options;
    Steps listed;
    Steps stored;
  } cases[] = {
      {{.keep_last = 3}, {9, 10, 11}, {9, 10, 11}},
      {{.keep_every = 4}, {4, 8, 11}, {4, 8, 11}},
      {{.keep_best = 1, .best_by = "loss"}, {2, 11}, {2, 11}},
      {{.keep_best = 2, .best_by = "loss", .best_mode = Best::kMax}, {1, 6, 11}, {1, 6, 11}},
      {{.keep_last = 1, .full_every = 4}, {11}, {9, 10, 11}},
      {{.keep_last = 2, .full_every = 4}, {8, 10, 11}, {5, 6, 7, 8, 9, 10, 11}},
      {{.keep_last = 2, .keep_best = 1, .best_by = "loss", .full_every = 4}, {2, 10, 11}, {1, 2, 9, 10, 11}},
  };
  for (const auto& [options, listed, stored] : cases) {
    TempDir folder;
    write_file(folder / "step-3.keg", "the user's own");
    Checkpoints run(folder.path(), options);
    for (int step = 1; step <= 11; ++step) run.save(step, state_at(step), {{"loss", losses[step - 1]}});
    run.close();
    EXPECT_EQ(whole_steps(folder.path()), listed);
    EXPECT_EQ(stored_steps(folder.path()), stored);
    EXPECT_TRUE(fs::exists(folder / "step-3.keg"));
  }
}

TEST(Checkpoints, RefusesWhatWouldLoseSteps) {
  TempDir folder;
  EXPECT_FAILS(Checkpoints(folder.path(), {.keep_last = 2, .write = {.durable = false}}),
               Code::kInvalidArgument, "durable");
  EXPECT_FAILS(Checkpoints(folder.path(), {.keep_best = 1}), Code::kInvalidArgument, "best_by");
  EXPECT_FAILS(Checkpoints(folder.path(), {.full_every = 0}), Code::kInvalidArgument, "full_every");
  Checkpoints run(folder.path(), {.keep_last = 1, .best_by = "loss"});
  EXPECT_FAILS(run.save(5, 1), Code::kInvalidArgument, "\"loss\"");
  EXPECT_FAILS(run.save(-1, 1, {{"loss", 1}}), Code::kInvalidArgument, "-1");
  EXPECT_FAILS(run.save(5, 1, {{"loss", 1}}, WriteOptions{.durable = false}), Code::kInvalidArgument,
               "durable");
  run.save(5, state_at(5), {{"loss", NAN}});
  EXPECT_FAILS(run.save(5, 1, {{"loss", 1}}), Code::kInvalidArgument, "got to step 5");
  EXPECT_FALSE(run.best());
  EXPECT_FAILS(Checkpoints(folder.path(), {.keep_last = 1}).save(0, 1), Code::kInvalidArgument, "Resume");
  run.save(6, state_at(6), {{"loss", 1}});
  run.close();
  EXPECT_EQ(whole_steps(folder.path()), Steps{6});
}

TEST(Checkpoints, ADeltaFindsItsParentWhereverTheFolderGoes) {
  TempDir folder;
  Checkpoints run(folder / "run", {.full_every = 3});
  save_steps(run, 1, 5);
  std::vector<StepInfo> steps = run.describe();
  Steps roots(steps.size());
  std::ranges::transform(steps, roots.begin(), &StepInfo::full_step);
  EXPECT_EQ(roots, (Steps{1, 1, 1, 4, 4}));
  fs::rename(folder / "run", folder / "moved");
  EXPECT_EQ(whole_steps(folder / "moved").size(), 5U);
  EXPECT_EQ(load(folder / "moved"), state_at(5));
  EXPECT_EQ(latest_checkpoint(folder / "moved").path, (folder / "moved" / steps[4].file).string());

  const fs::path third = folder / "moved" / steps[2].file;
  EXPECT_TRUE(open(third).metadata().is_null());
  convert(open(third), folder / "full.keg");
  EXPECT_EQ(read_file(folder / "full.keg").size(), [&] {
    Bytes plain;
    save(plain, state_at(3));
    return plain.size();
  }());
  Value live = load(folder / "moved/step-2");
  load_into(third, live, {.base = live});
  EXPECT_EQ(live, state_at(3));

  fs::copy_file(folder / "moved" / steps[3].file, folder / "moved" / steps[0].file,
                fs::copy_options::overwrite_existing);
  EXPECT_FAILS(load(third), Code::kBase, steps[0].file, "another checkpoint");
  EXPECT_FAILS(open(third).verify(), Code::kBase, "earlier step");
  EXPECT_EQ(open(third).read("fresh"), state_at(3)["fresh"].as_tensor());
}

TEST(Checkpoints, NoNameInAFileLeadsOutside) {
  TempDir folder;
  const std::string name = "step-000000000002-00000001aaaaaaaa.keg";
  fs::create_directory(folder / "run");
  save(folder / "secret.keg", state_at(1));
  for (const std::string& parent : {std::string("../secret.keg"), (folder / "secret.keg").string(), name}) {
    const Value pin = Map{{"name", parent}, {"size", fs::file_size(folder / "secret.keg")}, {"crc", 0}};
    const WriteOptions options{.metadata = Map{{"tensorkeg.parent", pin}}, .base = state_at(1)};
    fs::remove(folder / "run" / name);
    save(folder / "run" / name, state_at(2),
         {.metadata = options.metadata, .base = load(folder / "secret.keg")});
    EXPECT_FAILS(load(folder / "run" / name), Code::kBase,
                 parent == name ? "another checkpoint" : "a parent's name");
    EXPECT_FAILS(save(folder / "other.keg", 1, options), Code::kInvalidArgument, "reserved");
  }
}

TEST(Checkpoints, AChainStartsAgainIfItsFilesAreLost) {
  TempDir folder;
  Checkpoints run(folder.path(), {.keep_last = 1, .full_every = 10});
  save_steps(run, 1, 3);
  fs::remove(folder / ("step-000000000001" + run.describe()[0].file.substr(17)));
  save_steps(run, 4, 5);
  EXPECT_EQ(whole_steps(folder.path()), Steps{5});
}

TEST(Checkpoints, OneDamagedOrLostFileNeverCostsEveryStep) {
  TempDir folder;
  Checkpoints first(folder / "run", {.keep_last = 2, .full_every = 3});
  save_steps(first, 1, 6);
  first.close();
  int passed = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder / "run")) {
    for (const int fault : {0, 1, 2}) {
      if (entry.is_directory()) continue;
      fs::remove_all(folder / "copy");
      fs::copy(folder / "run", folder / "copy", fs::copy_options::recursive);
      const fs::path file = folder / "copy" / fs::relative(entry, folder / "run");
      fault == 0 ? flip_bit(file, fs::file_size(file) / 2) : fs::resize_file(file, fs::file_size(file) / 2);
      if (fault == 2) fs::remove(file);
      Checkpoints run(folder / "copy", {.keep_last = 2, .full_every = 3});
      const Resumed resumed = run.resume();
      const std::int64_t step = resumed.step.value_or(0);
      ASSERT_GE(step, 3) << file;
      EXPECT_EQ(resumed.state, state_at(step));
      EXPECT_EQ(run.latest(), step);
      passed += static_cast<int>(resumed.passed_over.size());
      save_steps(run, step + 1, 7, 1);
      EXPECT_EQ(run.load(), state_at(7, 1));
    }
  }
  EXPECT_GT(passed, 10);
}

TEST(Checkpoints, DamageIsNeverTakenForANewRunOrAnotherStep) {
  TempDir folder;
  Checkpoints run(folder.path());
  save_steps(run, 1, 2);
  flip_bit(run.path(2).key(), 1000);
  EXPECT_FAILS(run.load(), Code::kCorrupt, "frozen");
  fs::remove(run.path(1).key());
  EXPECT_FAILS(run.load(1), Code::kCorrupt, "is missing");
  EXPECT_FAILS(run.resume(), Code::kCorrupt, "none of its steps", "step 2");
  EXPECT_EQ(run.steps(), (Steps{1, 2}));
  save_steps(run, 3, 3);
  fs::remove_all(folder / "commits");
  EXPECT_FAILS(Checkpoints(folder.path()).resume(), Code::kCorrupt, "no commit records");
  EXPECT_FAILS(Checkpoints(folder.path()).save(9, 1), Code::kCorrupt, "no commit records");
  EXPECT_EQ(stored_steps(folder.path()), (Steps{2, 3}));
}

TEST(Checkpoints, ACopyThatLacksRecordsLosesNoFile) {
  TempDir folder;
  Checkpoints first(folder / "one", {.keep_last = 1});
  save_steps(first, 1, 3);
  fs::remove_all(folder / "one/commits");
  EXPECT_FAILS(Checkpoints(folder / "one").resume(), Code::kCorrupt, "no commit records");

  Checkpoints run(folder / "many", {.full_every = 9});
  save_steps(run, 1, 4);
  const Location last = run.path();
  for (const fs::directory_entry& record : fs::directory_iterator(folder / "many/commits")) {
    if (std::stoi(record.path().filename()) > 2) fs::remove(record);
  }
  for (const int step : {3, 9}) {
    Checkpoints next(folder / "many", {.keep_last = 1});
    save_steps(next, step, step, 1);
  }
  EXPECT_EQ(load(last), state_at(4));

  fs::create_symlink(folder / "unmounted", folder / "link");
  EXPECT_FAILS(Checkpoints(folder / "link/run").resume(), Code::kIo, "leads to no folder");
  fs::create_symlink(last.key(), folder / "best.keg");
  EXPECT_EQ(load(folder / "best.keg"), state_at(4));
  EXPECT_EQ(load(folder / "many/step-9/"), state_at(9, 1));
}

TEST(Checkpoints, AMistakeCostsNoStep) {
  TempDir folder;
  Checkpoints run(folder.path());
  save_steps(run, 1, 3);
  run.close();
  EXPECT_TRUE(Checkpoints(folder.path(), {.keep_best = 1, .best_by = "los"}).prune().steps.empty());
  flip_bit(run.path(1).key(), 1000);
  EXPECT_FAILS(run.rewind(1), Code::kCorrupt, "frozen");
  EXPECT_EQ(run.steps(), (Steps{1, 2, 3}));
}

TEST(Checkpoints, StepsThatAreSetAsideStayAndTheirNumbersServeAgain) {
  TempDir folder;
  const CheckpointOptions options{.keep_last = 4, .full_every = 5};
  Checkpoints run(folder.path(), options);
  save_steps(run, 1, 4);
  const Location old = run.path(4);
  run.rewind(2);
  EXPECT_FAILS(run.load(4), Code::kNotFound, "set aside");
  EXPECT_FAILS(run.rewind(3), Code::kNotFound, "set aside");
  save_steps(run, 3, 12, 1);
  EXPECT_EQ(load(old), state_at(4));
  run.close();

  const Steps before = stored_steps(folder.path());
  const Pruned dry = Checkpoints(folder.path()).prune({.dry_run = true, .aside = true});
  EXPECT_EQ(stored_steps(folder.path()), before);
  const Pruned pruned = Checkpoints(folder.path()).prune({.aside = true});
  EXPECT_EQ(pruned.steps, (Steps{3, 4}));
  EXPECT_EQ(pruned.files, dry.files);
  EXPECT_EQ(pruned.files.size(), 4U);
  EXPECT_EQ(whole_steps(folder.path()), (Steps{7, 9, 10, 11, 12}));
}

TEST(Checkpoints, PruningWaitsForAWriterThatLives) {
  TempDir folder;
  std::optional<Checkpoints> run(std::in_place, folder.path());
  save_steps(*run, 1, 3);
  EXPECT_FAILS(Checkpoints(folder.path(), {.keep_last = 1}).prune(), Code::kMismatch, "take_over");
  save_steps(*run, 4, 4);
  run.reset();
  EXPECT_EQ(Checkpoints(folder.path(), {.keep_last = 1}).prune().steps, (Steps{1, 2, 3}));
}

TEST(Checkpoints, AForkedChildReadsAndCannotWrite) {
  TempDir folder;
  std::optional<Checkpoints> run(std::in_place, folder.path());
  save_steps(*run, 1, 1);
  EXPECT_TRUE(child_succeeds(start_child([&] {
    const bool holds =
        run->load() == state_at(1) && fails([&] { run->save(2, 1); }, Code::kInvalidArgument, {"forked"});
    run->close();
    run.reset();
    return holds;
  })));
  save_steps(*run, 2, 2);
}

// Runs `job` on a thread for each rank.
void on_ranks(unsigned count, const std::function<void(const Ranks&)>& job) {
  std::vector<Bytes> slots(count);
  std::barrier barrier(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned rank = 0; rank < count; ++rank) {
    threads.emplace_back(job, Ranks{rank, [&, rank](const Bytes& own) {
                                      slots[rank] = own;
                                      barrier.arrive_and_wait();
                                      std::vector<Bytes> all = slots;
                                      barrier.arrive_and_wait();
                                      return all;
                                    }});
  }
}

TEST(Checkpoints, RanksCommitOnceAndAgreeOnEverything) {
  TempDir folder;
  const auto pieces = [](std::int64_t step, std::int64_t rank) {
    const Tensor slow = state_at(step)["slow"].as_tensor();
    return std::vector<Piece>{
        {{"slow"}, slow.slice({{rank * 1000, rank * 1000 + 1000}}), {3000}, {rank * 1000}}};
  };
  on_ranks(3, [&](const Ranks& ranks) {
    Checkpoints run(folder.path(), {.keep_last = 2, .full_every = 4, .ranks = ranks});
    for (int step = 1; step <= 3; ++step) run.save_pieces(step, pieces(step, ranks.rank));
    EXPECT_FAILS(run.save_pieces(3, pieces(3, ranks.rank)), Code::kInvalidArgument, "got to step 3");
    EXPECT_FAILS(run.save_pieces(4 + ranks.rank, pieces(4, ranks.rank)), Code::kInvalidArgument,
                 "different steps");
    run.save_pieces(4, pieces(4, ranks.rank / 2));
    EXPECT_FAILS(run.wait(), Code::kCorrupt, "overlap");
    for (int step = 4; step <= 5; ++step) run.save_pieces(step, pieces(step, ranks.rank));
    run.close();
  });
  Checkpoints alone(folder.path());
  EXPECT_EQ(alone.steps(), (Steps{3, 4, 5}));
  EXPECT_EQ(stored_steps(folder.path()).size(), 5U * 4);
  EXPECT_LT(alone.describe()[2].bytes * 4, alone.describe()[1].bytes);
  EXPECT_EQ(load(alone.path(3))["slow"], state_at(3)["slow"]);

  const std::string file = alone.path(4).key();
  flip_bit(file.substr(0, file.size() - 4) + "-00002.keg", 500);
  on_ranks(2, [&](const Ranks& ranks) {
    Checkpoints run(folder.path(), {.ranks = ranks});
    Value state;
    const Resumed resumed = run.resume_with([&](const Location& step) { state = load(step); });
    EXPECT_EQ(resumed.step, 3);
    EXPECT_EQ(resumed.passed_over.size(), 2U);
    EXPECT_EQ(state["slow"], state_at(3)["slow"]);
  });
}

TEST(SaveAsync, WritesCopiesInTheOrderOfTheCalls) {
  TempDir folder;
  const Value state = state_at(0);
  std::vector<std::future<void>> saves;
  for (int i = 1; i <= 5; ++i) {
    state["slow"].as_tensor().values<float>()[0] = static_cast<float>(i);
    saves.push_back(save_async(folder / "run.keg", state));
    saves.push_back(save_async(folder / "missing/run.keg", state));
  }
  state["slow"].as_tensor().values<float>()[0] = 0;
  saves[8].get();
  EXPECT_FAILS(saves[9].get(), Code::kNotFound, "missing");
  EXPECT_EQ(load(folder / "run.keg")["slow"].as_tensor().values<float>()[0], 5);
  free_snapshot_memory();
}

}  // namespace
}  // namespace keg::test
