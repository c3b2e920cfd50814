// Writing a model as shards, with a failure or a kill at each system call.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "archive/samples.hpp"
#include "support/faults.hpp"
#include "tensorkeg/cast.hpp"

namespace keg::test {
namespace {

Value small_model(std::uint64_t seed) {
  return Map{{"a", random_tensor(DType::kF32, {100}, seed)},
             {"b", random_tensor(DType::kF32, {100}, seed + 1)}};
}

const WriteOptions kTwoShards{.format = "safetensors", .threads = 1, .max_shard_size = 400};

TEST(ModelFolder, AFailureOfAnyCallLeavesTheOldModelOrTheNew) {
  for (int n = 0, calls = 1; n < calls; ++n) {
    const TempDir folder;
    save(folder.path(), small_model(1), {.format = "safetensors", .durable = false, .max_shard_size = 400});
    bool threw = false;
    calls = 0;
    try {
      const Faults faults([&](const Faults::Call&) { return calls++ == n ? EIO : 0; });
      save(folder.path(), small_model(3), kTwoShards);
    } catch (const Error& error) {
      threw = true;
      calls = n + 2;
      EXPECT_EQ(error.os_error(), EIO) << error.what();
    }
    const Value now = load(folder.path());
    ASSERT_TRUE(now == small_model(3) || (threw && now == small_model(1))) << "call " << n;
  }
}

TEST(ModelFolder, AKillAtAnyCallLeavesTheOldModelOrTheNew) {
  int n = 0;
  for (int status = SIGKILL; WIFSIGNALED(status); ++n) {
    const TempDir folder;
    save(folder.path(), small_model(1), {.format = "safetensors", .durable = false, .max_shard_size = 400});
    const pid_t child = fork();
    if (child == 0) {
      int calls = 0;
      const Faults faults([&](const Faults::Call&) { return calls++ == n ? raise(SIGKILL) : 0; });
      save(folder.path(), small_model(3), kTwoShards);
      _exit(0);
    }
    waitpid(child, &status, 0);
    const Value now = load(folder.path());
    ASSERT_TRUE(now == small_model(3) || (WIFSIGNALED(status) && now == small_model(1))) << "call " << n;
  }
  EXPECT_GT(n, 30);
}

TEST(ModelFolder, TheReleasedLayoutOfKegShardsOpens) {
  const Value expected = Map{{"model", Map{{"w", tensor_of<float>({1, 2}, {2})}}},
                             {"moments", List{tensor_of<float>({3}, {1}), 0.5}}};
  EXPECT_EQ(load(golden("keg/shards-1")), expected);
}

TEST(ModelFolder, IsOneCallFromACheckpoint) {
  const TempDir folder;
  save(folder / "run.keg", Map{{"model", Map{{"w", tensor_of<float>({1, 2, 3, 4}, {4})}}}, {"step", 3}});
  const auto halves = [](const std::string& name, const Tensor& tensor) -> Value {
    return Map{{name + "0", tensor.slice({{.stop = 2}})},
               {name + "1", tensor.slice({{.start = 3, .stop = 1, .step = -1}})}};
  };
  convert(
      open(folder / "run.keg",
           {.select = {"model.*"}, .rename = {{"model.", ""}}, .dtype = DType::kF64, .transform = halves}),
      folder / "out", {.format = "safetensors", .max_shard_size = parse_size("16 B")});
  EXPECT_EQ(load(folder / "out"),
            Value(Map{{"w0", tensor_of<double>({1, 2}, {2})}, {"w1", tensor_of<double>({4, 3}, {2})}}));
}

TEST(ModelFolder, SizesAreReadAsHuggingFaceReadsThem) {
  EXPECT_EQ(parse_size("5GB"), 5'000'000'000U);
  EXPECT_EQ(parse_size("1.5 gib"), 3U << 29);
  EXPECT_EQ(parse_size("4096"), 4096U);
  for (const char* text : {"", "0", "5G", "5iB", "nan", "1e30", "-2MB", "5GBs"})
    EXPECT_FAILS(parse_size(text), Code::kInvalidArgument, "not a size");
}

TEST(Cast, TakesAnyViewInMemory) {
  const Tensor matrix = tensor_of<float>({1, 2, 3, 1e6}, {2, 2});
  EXPECT_EQ(cast(cast(matrix.slice({{}, {.stop = 1}}), DType::kF16), DType::kF64),
            tensor_of<double>({1, 3}, {2, 1}));
  EXPECT_FAILS(cast(matrix, DType::kF16), Code::kMismatch, "element 3 is 1e+06");
  EXPECT_FAILS(cast(tensor_of<int>({1}, {1}), DType::kF32), Code::kUnsupported, "i32");
  const Tensor destination = Tensor::empty(DType::kF64, {2, 2});
  read_into(matrix, destination, {.cast = true});
  EXPECT_EQ(destination, tensor_of<double>({1, 2, 3, 1e6}, {2, 2}));
}

}  // namespace
}  // namespace keg::test
