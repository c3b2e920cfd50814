// `load_into` restores everything, or nothing.
#include <fcntl.h>
#include <sys/stat.h>

#include <sstream>

#include "archive/samples.hpp"
#include "support/faults.hpp"

namespace keg::test {
namespace {

Value layers(int count, int seed) {
  Value weights;
  for (int i = 0; i < count; ++i)
    weights["layers." + std::to_string(i)] = random_tensor(DType::kF32, {100'000}, seed + i);
  return weights;
}

Value run_state(int seed) {
  return Map{{"model", layers(2, seed)},
             {"optimizer", Map{{"moments", layers(2, seed + 10)}, {"rate", 0.5 * seed}}},
             {"step", seed}};
}

TEST(Restoring, PlainValuesAreReplacedUnlessTheDestinationIsConst) {
  const Bytes file = saved(run_state(1));
  Value state = run_state(2);
  const std::byte* memory = state["model"]["layers.0"].as_tensor().data();
  EXPECT_FAILS(load_into(file, std::as_const(state)), Code::kInvalidArgument, "optimizer.rate", "const");
  EXPECT_EQ(state, run_state(2));
  const Unmatched unmatched = load_into(file, state);
  EXPECT_EQ(state, run_state(1));
  EXPECT_EQ(state["model"]["layers.0"].as_tensor().data(), memory);
  EXPECT_TRUE(unmatched.missing.empty() && unmatched.unused.empty());
}

TEST(Restoring, OnlyWholeBranchesMayBeLeft) {
  for (const char* format : {"keg", "safetensors"}) {
    const Bytes file = saved(run_state(1), {.format = format, .drop_unsupported = true});
    Value picked = Map{{"model", layers(2, 7)}};
    load_into(file, picked);
    EXPECT_EQ(picked["model"], layers(2, 1));

    Value half = Map{{"model", layers(1, 7)}};
    EXPECT_FAILS(load_into(file, half), Code::kMismatch, "model.layers.1", "strict");
    half["model"]["extra"] = random_tensor(DType::kF32, {3});
    EXPECT_FAILS(load_into(file, half), Code::kNotFound, "model.extra");
    EXPECT_EQ(half["model"]["layers.0"], layers(1, 7)["layers.0"]);

    const Unmatched unmatched = load_into(file, half, {.strict = false});
    EXPECT_EQ(half["model"]["layers.0"], layers(1, 1)["layers.0"]);
    ASSERT_TRUE(unmatched.missing.size() == 1 && unmatched.unused.size() == 1);
    EXPECT_EQ(to_string(unmatched.missing[0]), "model.extra");
    EXPECT_EQ(to_string(unmatched.unused[0]), "model.layers.1");
  }
  EXPECT_FAILS(load_into(saved(layers(4, 1)), layers(2, 7)), Code::kMismatch, "layers.2", "layers.3");
}

TEST(Restoring, DamageAnywhereChangesNothing) {
  const TempDir folder;
  for (const Way& way : ways()) {
    Bytes file = saved(layers(8, 1), way.options);
    file[file.size() / 16 * 15] ^= std::byte{1};
    write_file(folder / "run", file);
    std::istringstream stream(std::string(reinterpret_cast<const char*>(file.data()), file.size()));
    Value state = layers(8, 20);
    for (const Input& input : {Input(folder / "run"), Input(file), Input(stream)}) {
      EXPECT_FAILS(load_into(input, state), Code::kCorrupt, "layers.7");
      EXPECT_EQ(state, layers(8, 20)) << way.name;
    }
    EXPECT_FAILS(load_into(file, state, {.threads = 1, .check_first = false}), Code::kCorrupt, "a mix");
    EXPECT_NE(state, layers(8, 20));
  }
}

TEST(Restoring, AFailureOfTheDiskChangesNothingOrSaysThatItDid) {
  const TempDir folder;
  save(folder / "run", layers(3, 1), {.durable = false});
  int mixed = 0;
  for (int nth = 0, calls = 1; nth < calls; ++nth) {
    Value state = layers(3, 20);
    calls = 0;
    const Faults faults(
        [&](const Faults::Call& call) { return call.name == "pread" && calls++ == nth ? EIO : 0; });
    try {
      load_into(folder / "run", state, {.threads = 1});
      EXPECT_EQ(state, layers(3, 1));
    } catch (const Error& error) {
      const bool says_mixed = std::string_view(error.what()).find("a mix") != std::string_view::npos;
      EXPECT_TRUE(says_mixed || state == layers(3, 20)) << error.what();
      mixed += says_mixed ? 1 : 0;
      ++calls;
    }
  }
  EXPECT_GT(mixed, 0);
}

TEST(Restoring, ACancelStopsTheCheckAndWaitsForTheFill) {
  const Bytes file = saved(layers(30, 1));
  int whole = 0;
  int untouched = 0;
  for (const double share : {0.1, 0.7}) {
    Value state = layers(30, 50);
    bool stop = false;
    try {
      load_into(file, state,
                {.threads = 1,
                 .progress = [&](std::uint64_t done,
                                 std::uint64_t total) { stop = double(done) > share * double(total); },
                 .cancelled = [&] { return stop; }});
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Code::kCancelled);
    }
    whole += state == layers(30, 1) ? 1 : 0;
    untouched += state == layers(30, 50) ? 1 : 0;
  }
  EXPECT_EQ(whole + untouched, 2);
}

TEST(Restoring, TiedDestinationsTakeOneValue) {
  const Tensor both = random_tensor(DType::kF32, {100'000}, 9);
  const Value tied = Map{{"layers.0", both}, {"layers.1", both}};
  EXPECT_FAILS(load_into(saved(layers(2, 1)), tied), Code::kMismatch, "layers.0", "layers.1");
  EXPECT_EQ(both, random_tensor(DType::kF32, {100'000}, 9));
  load_into(saved(layers(1, 1)), tied);
  EXPECT_EQ(Value(both), layers(1, 1)["layers.0"]);
  load_into(saved(Map{{"layers.0", layers(1, 2)["layers.0"]}, {"layers.1", layers(1, 2)["layers.0"]}}), tied);
  EXPECT_EQ(Value(both), layers(1, 2)["layers.0"]);
}

TEST(Restoring, AWaitOnAPipeCanBeCancelled) {
  const TempDir folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  int asked = 0;
  const auto soon = [&] { return ++asked % 3 == 0; };
  EXPECT_FAILS(load(folder / "pipe", {.cancelled = soon}), Code::kCancelled);
  EXPECT_FAILS(save(folder / "pipe", layers(1, 1), {.cancelled = soon}), Code::kCancelled);
}

}  // namespace
}  // namespace keg::test
