// Loads the same tensors from .keg and from the frameworks' own formats, with a warm page cache.
#include <benchmark/benchmark.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "tensorkeg/tensorkeg.hpp"

namespace {

// 512 MiB: 64 matrices of 8 MiB, each with a bias. The odd names leave TFRS's and TVM's data unaligned.
keg::Value model() {
  std::mt19937_64 random(1);
  keg::Value tree;
  for (int layer = 0; layer < 64; ++layer) {
    for (const auto& [name, shape] :
         {std::pair("weight", keg::Shape{1024, 2048}), std::pair("bias", keg::Shape{1024})}) {
      const keg::Tensor tensor = keg::Tensor::empty(keg::DType::kF32, shape);
      for (float& value : tensor.values<float>()) value = static_cast<float>(random() >> 40);
      tree["layers." + std::to_string(layer) + "." + name] = tensor;
    }
  }
  return tree;
}

void load(benchmark::State& state, const std::filesystem::path& path) {
  for (auto _ : state) benchmark::DoNotOptimize(keg::load(path));
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(std::filesystem::file_size(path)));
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const auto folder = std::filesystem::temp_directory_path() / ("keg-bench-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  for (const keg::Value tree = model(); const std::string extension : {"keg", "tfrs", "params"}) {
    const auto path = folder / ("model." + extension);
    keg::save(path, tree, {.durable = false});
    benchmark::DoNotOptimize(keg::load(path));
    benchmark::RegisterBenchmark(("load/" + extension).c_str(), load, path)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  sync();
  benchmark::RunSpecifiedBenchmarks();
  std::filesystem::remove_all(folder);
}
