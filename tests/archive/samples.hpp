#pragma once

#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/tensorkeg.hpp"

namespace keg::test {

inline Bytes saved(const Value& tree, const WriteOptions& options = {}) {
  Bytes bytes;
  save(bytes, tree, options);
  return bytes;
}

/// About 10 MiB, so several windows, in tensors whose sizes fit neither chunks nor pages.
inline Value large_state(std::uint64_t seed = 1) {
  return Map{{"embed", random_tensor(DType::kF32, {1201, 1003}, seed)},
             {"bias", random_tensor(DType::kF32, {7}, seed + 1)},
             {"mask", random_tensor(DType::kU8, {300001}, seed + 2)},
             {"head", random_tensor(DType::kBF16, {2501, 999}, seed + 3)}};
}

/// The ways of writing that differ in how the bytes move.
struct Way {
  const char* name;
  WriteOptions options;
};
inline std::vector<Way> ways() {
  return {{"keg", {}},
          {"compressed", {.compression = Compression::kAuto}},
          {"safetensors", {.format = "safetensors"}}};
}

}  // namespace keg::test
