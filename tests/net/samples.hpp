#pragma once

#include "support/values.hpp"
#include "tensorkeg/message.hpp"

namespace keg::test {

/// A few hundred bytes, with each odd shape.
inline Value small_state() {
  const Tensor tied = tensor_of<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  return Map{{"step", 7},
             {"embed", tied},
             {"head", tied},
             {"scalar", tensor_of<double>({2.5}, {})},
             {"none", Tensor::empty(DType::kF32, {0})},
             {"hollow", Tensor::empty(DType::kI16, {2, 0, 3})},
             {"list", List{"text", tensor_of<std::uint8_t>({1, 2, 3}, {3}), nullptr}}};
}

/// Tensors of several chunks, with small ones and padding between them.
inline Value large_state(std::int64_t elements = 700'001, std::uint64_t seed = 1) {
  Value state = small_state();
  state["w"] = random_tensor(DType::kF32, {elements}, seed);
  state["b"] = random_tensor(DType::kBF16, {33}, seed + 100);
  state["v"] = random_tensor(DType::kF16, {300, 501}, seed + 200);
  state["w2"] = std::as_const(state)["w"];
  return state;
}

inline Bytes joined(const Message& message) {
  Bytes bytes(message.size());
  message.copy_to(bytes);
  return bytes;
}

/// Flips a bit in the middle of the tensor's bytes.
inline void damage(Bytes& bytes, const Value& tensor) {
  const std::span<const std::byte> values = tensor.as_tensor().bytes();
  std::ranges::search(bytes, values).begin()[static_cast<std::ptrdiff_t>(values.size() / 2)] ^= std::byte{4};
}

}  // namespace keg::test
