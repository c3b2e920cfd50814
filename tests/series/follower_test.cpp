#include <sys/sendfile.h>
#include <sys/stat.h>

#include <atomic>

#include "series/runs.hpp"
#include "support/faults.hpp"
#include "support/map_store.hpp"

namespace keg::test {
namespace {

Value tensors_at(std::int64_t step, std::int64_t writer = 0) {
  Value state = state_at(step, writer);
  state.as_map().erase("step");
  state.as_map().erase("writer");
  state["frozen"] = state["frozen"].as_tensor().clone();
  return state;
}

TEST(Follower, AFailureAtAnyCallLeavesTheWeightsAndCommitMakesNone) {
  TempDir folder;
  Checkpoints run(folder.path(), {.full_every = 10});
  const Value live = tensors_at(0);
  Follower follower(folder.path(), {.into = live});
  for (int step = 2, failing = 0, calls = 1; failing <= calls; step += 2, ++failing) {
    save_steps(run, step - 1, step);
    calls = 0;
    {
      const Faults faults(
          [&](const Faults::Call& call) { return call.name != "close" && calls++ == failing ? EIO : 0; });
      try {
        follower.prepare();
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), Code::kIo) << error.what();
      }
    }
    EXPECT_EQ(live, tensors_at(step - 2));
    EXPECT_EQ(follower.prepare(), step);
    const Faults none([](const Faults::Call& call) { return ADD_FAILURE() << call.name, EIO; });
    follower.commit();
    EXPECT_EQ(live, tensors_at(step));
  }
}

TEST(Follower, TheTrainerMayPruneAtAnyMoment) {
  for (int at = 0; at < 12; ++at) {
    const auto store = std::make_shared<MapStore>();
    const Location folder(store, "run");
    Checkpoints run(folder, {.keep_last = 1, .full_every = 3});
    save_steps(run, 1, 3);
    std::atomic<int> requests = 0;
    store->before_each = [&] {
      if (requests++ == at) std::async(std::launch::async, [&] { save_steps(run, 4, 5); }).get();
    };
    const Value live = tensors_at(0);
    Follower follower(folder, {.into = live});
    const std::int64_t step = follower.prepare().value_or(0);
    follower.commit();
    EXPECT_GE(step, 3);
    EXPECT_EQ(live, tensors_at(step));
  }
}

TEST(Follower, ListsTheChangesOfPiecesInOrder) {
  TempDir folder;
  const Tensor whole = random_tensor(DType::kI32, {300, 500});
  Checkpoints run(folder.path(), {.full_every = 5, .write = {.deltas = Deltas::kOverwrite}});
  const auto save = [&](std::int64_t step) {
    run.save_pieces(step, {{{"w"}, whole.slice({{}, {0, 200}}), {300, 500}, {0, 0}},
                           {{"w"}, whole.slice({{}, {200, 500}}), {300, 500}, {0, 200}}});
    run.wait();
  };
  std::vector<Slice> box = {{-299, {}}, {100, 300}};
  const Tensor live = Tensor::empty(DType::kI32, {299, 200});
  const auto slices = [&](const std::string&, const Shape&) { return box; };
  Follower followers[] = {Follower(folder.path(), {.into = Map{{"w", live}}, .slices = slices}),
                          Follower(folder.path(), {.slices = slices})};
  for (const std::int64_t step : {1, 2}) {
    for (const int place : {150, 750, 1150, 1499, 149'750}) ++whole.values<std::int32_t>()[place];
    save(step);
    for (Follower& follower : followers) {
      EXPECT_EQ(follower.prepare(), step);
      const Changes changes = follower.changes();
      follower.commit();
      if (step == 1) continue;
      EXPECT_EQ(changes.at(0).indices, tensor_of<std::int64_t>({750, 1150, 149'750}, {3}));
      EXPECT_EQ(changes.at(0).values.values<std::int32_t>()[1], whole.values<std::int32_t>()[1150]);
    }
    EXPECT_EQ(live, whole.slice(box));
  }
}

// A file system with reflinks, as far as a writer can tell.
class Cloning : public io::System {
 public:
  Cloning() { io::set_system(this); }
  ~Cloning() override { io::set_system(nullptr); }

  int clone(int to, int from) override {
    struct stat status{};
    return ::fstat(from, &status) == 0 && ::sendfile(to, from, nullptr, status.st_size) == status.st_size
               ? 0
               : -1;
  }
  ssize_t pwrite(int fd, const void* data, std::size_t size, off_t offset) override {
    written += size;
    return System::pwrite(fd, data, size, offset);
  }
  std::atomic<std::size_t> written = 0;
};

TEST(Mirror, WritesOnlyWhatDiffersWhereFilesCanShareExtents) {
  TempDir folder;
  Value state =
      Map{{"large", random_tensor(DType::kF32, {3'000'000})}, {"last", random_tensor(DType::kF32, {50'000})}};
  Checkpoints run(folder / "run", {.full_every = 5});
  Mirror mirror(folder / "run", folder / "model");
  for (int step = 1; step <= 3; ++step) {
    state["large"].as_tensor().values<float>()[step * 700'000] = 1;
    if (step == 3) state.as_map().erase("last");
    run.save(step, state);
    run.wait();
    const Cloning disk;
    EXPECT_EQ(mirror.update(), step);
    EXPECT_TRUE(step == 1 || disk.written < 200'000) << disk.written;
    EXPECT_EQ(load(folder / "model"), state);
    EXPECT_EQ(open(folder / "model").verify().unchecked_tensors, 0U);
  }
  EXPECT_FALSE(Mirror(folder / "run", folder / "model").update());
}

}  // namespace
}  // namespace keg::test
