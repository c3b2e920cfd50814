// Fails each allocation of a call in turn. It is a program of its own, since it replaces operator new.
#include <atomic>
#include <cstdlib>

#include "archive/samples.hpp"
#include "support/faults.hpp"

namespace {

std::atomic<std::int64_t> allocations_left{-1};

}  // namespace

void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return allocations_left-- == 0 ? nullptr : std::malloc(size + (size == 0 ? 1 : 0));
}
void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void* operator new[](std::size_t size) { return operator new(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace keg::test {
namespace {

// Runs `call` with its first allocation failing, then its second, and so on. `check` is told whether it
// threw.
void fail_each_allocation(const std::function<void()>& call, const std::function<void(bool)>& check) {
  const std::size_t descriptors = open_descriptors();
  int n = 0;
  for (bool failed = true; failed && !testing::Test::HasFailure(); ++n) {
    bool threw = false;
    allocations_left = n;
    try {
      call();
    } catch (const std::bad_alloc&) {
      threw = true;
    } catch (const Error& error) {
      threw = true;
      EXPECT_EQ(error.code(), Code::kLimit) << error.what();
    }
    failed = allocations_left.exchange(-1) < 0;
    SCOPED_TRACE(n);
    check(threw);
  }
  EXPECT_GT(n, 10);
  EXPECT_EQ(open_descriptors(), descriptors);
}

class Allocation : public testing::TestWithParam<const char*> {
 protected:
  TempDir folder_;
  std::string path_ = folder_ / "run";
  // Over one window, so that threads start, for the two formats that most bytes go through.
  bool large_ = GetParam() == std::string("keg") || GetParam() == std::string("safetensors");
  Value state_ =
      Map{{"w", random_tensor(DType::kF32, {large_ ? 1100000 : 5})}, {"b", random_tensor(DType::kI8, {3})}};
  WriteOptions options_{.format = GetParam(), .durable = false};
};

TEST_P(Allocation, AFailureInSavingOrConvertingLeavesTheOldFileOrTheNew) {
  const Bytes old = saved("old");
  const Bytes whole = saved(state_, options_);
  const Bytes source = saved(state_, {.compression = Compression::kAuto});
  const auto check = [&](bool threw) {
    const Bytes now = read_file(path_);
    EXPECT_TRUE(now == (threw ? old : whole));
    EXPECT_EQ(folder_.names(), std::vector<std::string>{"run"});
    write_file(path_, old);
  };
  write_file(path_, old);
  fail_each_allocation([&] { save(path_, state_, options_); }, check);
  fail_each_allocation([&] { save(path_, open(source).tree(), options_); }, check);
}

TEST_P(Allocation, AFailureInLoadingIsAnErrorOrHarmless) {
  save(path_, state_, options_);
  const Value want = load(path_);
  Value found;
  fail_each_allocation([&] { found = load(path_); },
                       [&](bool threw) { EXPECT_TRUE(threw || found == want); });
}

INSTANTIATE_TEST_SUITE_P(Formats, Allocation,
                         testing::Values("keg", "safetensors", "torch", "torch-archive", "npz", "gguf",
                                         "tvm-params"));

}  // namespace
}  // namespace keg::test
