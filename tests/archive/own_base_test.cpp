#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/writer.hpp"

// A delta is saved over nothing that it needs, and needs nothing that is gone.
namespace keg::test {
namespace {

// "frozen" is the same at each step, and so is the second chunk of "w".
Value state_at(std::uint32_t step) {
  const Tensor weights = random_tensor(DType::kU32, {100'000}, 1);
  weights.values<std::uint32_t>()[7] = step;
  return Map{{"w", weights}, {"frozen", random_tensor(DType::kU32, {500}, 2)}};
}

class OwnBase : public testing::Test {
 protected:
  void expect_refused(const Value& base, Code code = Code::kBase) const {
    const Bytes before = read_file(path);
    EXPECT_FAILS(save(path, state_at(9), {.base = base}), code, "file.keg", "own base");
    EXPECT_FAILS(Writer(path, {.base = base}), code, "own base");
    EXPECT_TRUE(read_file(path) == before);
  }
  void expect_replaced(const Value& base) const {
    save(path, state_at(9), {.base = base});
    EXPECT_EQ(load(path, {.base = base}), state_at(9));
  }

  TempDir folder;
  std::filesystem::path path = folder / "file.keg";
};

TEST_F(OwnBase, IsKnownWithAKeyMoreOrLessOrAsABranch) {
  save(path, state_at(1));
  Value base = state_at(1);
  base["more"] = random_tensor(DType::kF32, {3});
  expect_refused(base);
  base.as_map().erase("frozen");
  expect_refused(base);
  save(path, Map{{"ema", state_at(0)}, {"model", state_at(1)}});
  expect_refused(state_at(1));
  base = state_at(1);
  base["more"] = random_tensor(DType::kU32, {500}, 3);
  expect_refused(base);
  expect_replaced(state_at(2));

  save(path, Map{{"renamed", state_at(1)["w"]}});
  expect_refused(state_at(1));
}

TEST_F(OwnBase, CountsOnlyAsFarAsTheDeltaNeedsIt) {
  save(path, state_at(1));
  const Value base = load(path);
  ++base["frozen"].as_tensor().values<std::uint32_t>()[0];
  const Value changed = state_at(2)["w"];
  EXPECT_FAILS(save(path, Map{{"w", changed}}, {.base = base}), Code::kBase, "own base");
  EXPECT_FAILS(save(path, Map{{"w", changed}, {"frozen", base["frozen"]}}, {.base = base}), Code::kBase,
               "own base");
  Writer writer(path, {.base = base});
  writer.add("w", changed);
  writer.add("frozen", base["frozen"]);
  EXPECT_FAILS(writer.finish(), Code::kBase, "own base");
  EXPECT_EQ(load(path), state_at(1));
}

TEST_F(OwnBase, MayBeADelta) {
  save(path, state_at(2), {.base = state_at(1)});
  expect_refused(state_at(2));
}

TEST_F(OwnBase, MayBeAtTheBottomOfAChain) {
  save(path, state_at(1));
  save(folder / "second.keg", state_at(2), {.base = state_at(1)});
  for (const Value& chain : {open(folder / "second.keg", {.base = load(path)}).tree(),
                             open(read_file(folder / "second.keg"), {.base = open(path).tree()}).tree()}) {
    EXPECT_FAILS(save(path, state_at(3), {.base = chain}), Code::kBase, "own base");
  }
}

TEST_F(OwnBase, MayBeDamagedOrPastTheLimits) {
  save(path, state_at(1));
  Bytes bytes = read_file(path);
  bytes[bytes.size() / 2] ^= std::byte{1};
  write_file(path, bytes);
  expect_refused(load(path, {.verify = false}));

  Value deep = 1;
  for (int i = 0; i < 300; ++i) deep = List{deep};
  Value tree = state_at(1);
  tree["deep"] = deep;
  save(path, tree, {.limits = {.max_depth = 400}});
  expect_refused(state_at(1));
}

TEST_F(OwnBase, IsNotReplacedBecauseACallFailed) {
  save(path, state_at(1));
  const Bytes before = read_file(path);
  for (int spared = 0, calls = 1; spared < calls; ++spared) {
    calls = 0;
    {
      const Faults faults([&](const Faults::Call&) { return calls++ == spared ? EIO : 0; });
      EXPECT_THROW(save(path, state_at(2), {.base = state_at(1)}), Error);
    }
    ASSERT_TRUE(read_file(path) == before) << spared;
  }
}

TEST_F(OwnBase, AnyOtherFileIsReplaced) {
  save(path, state_at(0));
  expect_replaced(state_at(1));
  expect_replaced(state_at(1));  // an earlier delta against the same base
  expect_replaced(state_at(2));  // and one against an older base
  std::filesystem::remove(path);
  save(path, state_at(1), {.base = state_at(1)});
  expect_replaced(state_at(1));  // one with no changes
  write_file(path, "");
  expect_replaced(state_at(1));
}

TEST_F(OwnBase, ATensorThatSharesMemoryWithItsBaseIsStoredInFull) {
  const Value live = state_at(1);
  save(path, live);
  Value base = live;
  base["w"] = live["w"].as_tensor().reshape({100, 1000});
  save(path, live, {.base = base});
  EXPECT_EQ(load(path), live);

  base["frozen"] = live["frozen"].as_tensor().clone();
  base["w"] = live["w"].as_tensor().clone().as_copy_of(live["w"].as_tensor());
  save(folder / "part.keg", live, {.base = base});
  EXPECT_EQ(open(folder / "part.keg").read("w"), live["w"].as_tensor());
  EXPECT_TRUE(storage_of(open(folder / "part.keg").at("frozen").as_tensor()).needs_base);
}

}  // namespace
}  // namespace keg::test
