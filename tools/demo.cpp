// What `./dev demo` runs: saves, verifies and loads a checkpoint, and prints sizes and speeds.
#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <filesystem>
#include <random>

#include "tensorkeg/tensorkeg.hpp"

namespace {

// Gaussian bf16 values, as freshly initialised weights are.
class Weights {
 public:
  Weights() : pool_(1 << 16) {
    std::normal_distribution<float> normal(0, 0.02F);
    for (std::uint16_t& value : pool_) value = std::bit_cast<std::uint32_t>(normal(random_)) >> 16;
  }

  keg::Tensor make(keg::Shape shape) {
    keg::Tensor tensor = keg::Tensor::empty(keg::DType::kBF16, std::move(shape));
    auto* values = reinterpret_cast<std::uint16_t*>(tensor.data());
    const std::uint64_t count = tensor.element_count();
    for (std::uint64_t i = 0, bits = 0; i < count; ++i, bits >>= 16) {
      if (i % 4 == 0) bits = random_();
      values[i] = pool_[bits & 0xffff];
    }
    return tensor;
  }

 private:
  std::mt19937_64 random_{1};
  std::vector<std::uint16_t> pool_;
};

keg::Value generated_checkpoint() {
  constexpr std::int64_t kWidth = 1024;
  Weights weights;
  keg::Value state;
  state["model"]["embed"] = weights.make({32000, kWidth});
  for (int i = 0; i < 16; ++i) {
    keg::Value& layer = state["model"]["layers"][i];
    layer["norm"] = weights.make({kWidth});
    layer["attention"] = weights.make({4 * kWidth, kWidth});
    layer["up"] = weights.make({4 * kWidth, kWidth});
    layer["down"] = weights.make({kWidth, 4 * kWidth});
  }
  state["model"]["head"] = state["model"]["embed"];
  state["step"] = 1200;
  return state;
}

// The state after a step that changed the last bits of one value in a hundred.
keg::Value after_a_step(const keg::Value& state) {
  keg::Bytes copy;
  keg::save(copy, state);
  keg::Value next = keg::load(copy);
  std::minstd_rand random;
  keg::for_each_leaf(next, [&](const keg::Path&, const keg::Value& leaf) {
    if (!leaf.is_tensor()) return;
    const keg::Tensor& tensor = leaf.as_tensor();
    const std::uint64_t unit = tensor.dtype().block_bytes();
    for (std::uint64_t at = 0; at < tensor.byte_size(); at += (1 + random() % 199) * unit) {
      tensor.data()[at] ^= static_cast<std::byte>(random() | 1) & std::byte{3};
    }
  });
  return next;
}

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void show(const char* label, const std::filesystem::path& path, const keg::Value& state,
          const keg::WriteOptions& options) {
  const keg::ReadOptions reading{.base = options.base};
  const double saving = seconds([&] { keg::save(path, state, options); });
  keg::Verified verified;
  const double verifying = seconds([&] { verified = keg::open(path, reading).verify(); });
  keg::Value back = keg::load(path, {.mmap = true, .base = options.base});  // warms the page cache
  back = nullptr;
  const double loading = seconds([&] { back = keg::load(path, reading); });
  if (back != state) throw std::runtime_error("the loaded state differs from the saved one");

  const auto gigabytes = static_cast<double>(verified.bytes) / 1e9;
  const auto size = static_cast<double>(std::filesystem::file_size(path)) / 1e9;
  fmt::print("{:<22}{:>9.1f} MB{:>7.1f} %{:>9.1f} GB/s{:>9.1f} GB/s{:>9.1f} GB/s\n", label, size * 1e3,
             gigabytes > 0 ? 100 * size / gigabytes : 100, gigabytes / saving, gigabytes / verifying,
             gigabytes / loading);
  std::filesystem::remove(path);
}

// The bytes of a small file, with one bit flipped, as a bad disk would return them.
void show_damage() {
  keg::Bytes file;
  keg::save(file, keg::Map{{"embed", Weights().make({64, 64})}});
  file[1000] ^= std::byte{4};
  try {
    static_cast<void>(keg::load({file, nullptr, "damaged.keg"}));
  } catch (const keg::Error& error) {
    fmt::print("\nWith one bit flipped:\n  {}\n", error.what());
    return;
  }
  throw std::runtime_error("a flipped bit went unnoticed");
}

void run(const std::filesystem::path& path, const char* input) {
  const keg::Value state = input != nullptr ? keg::load(input) : generated_checkpoint();
  std::uint64_t tensors = 0;
  keg::for_each_leaf(state,
                     [&](const keg::Path&, const keg::Value& leaf) { tensors += leaf.is_tensor() ? 1 : 0; });
  fmt::print(
      "\n{}: {} tensors.\nEach save is atomic and synced to disk, and each load is checked and compared.\n\n",
      input != nullptr ? keg::printable(input) : "A generated bf16 checkpoint", tensors);
  fmt::print("{:<22}{:>12}{:>9}{:>14}{:>14}{:>14}\n", "", "size", "of data", "save", "verify", "warm load");
  show(".keg", path, state, {});
  show("compressed", path, state, {.compression = keg::Compression::kAuto});
  show("delta, 1 % changed", path, after_a_step(state), {.base = state});
  show_damage();
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2 || count > 3) {
    fmt::print(stderr, "usage: keg_demo SCRATCH_FOLDER [FILE]\n");
    return 2;
  }
  const auto path = std::filesystem::path(arguments[1]) / fmt::format("demo-{}.keg", getpid());
  int status = 0;
  try {
    run(path, count == 3 ? arguments[2] : nullptr);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    status = 2;
  }
  std::filesystem::remove(path);
  return status;
}
