#pragma once

#include <bit>

#include "core/dtype.hpp"
#include "tensorkeg/value.hpp"

// What the files in tests/golden/keg/v1 hold. Neither may ever change: a new case gets a new file.
namespace keg::test::v1 {

/// Byte i is 7i + seed.
inline Tensor counting(DType dtype, Shape shape, int seed) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  for (std::uint64_t i = 0; i < tensor.byte_size(); ++i)
    tensor.data()[i] = static_cast<std::byte>(7 * i + seed);
  return tensor;
}

/// Like weights: few exponents, and random lower bits. In `changed` ones, every hundredth value differs.
inline Tensor weights(bool changed) {
  Tensor tensor = Tensor::empty(DType::kBF16, {50, 100});
  auto* values = reinterpret_cast<std::uint16_t*>(tensor.data());
  std::uint32_t state = 1;
  for (int i = 0; i < 5000; ++i) {
    state = state * 1664525 + 1013904223;
    values[i] = (state >> 16 & 0x807f) | (120 + std::popcount(state >> 8 & 15)) << 7;
    if (changed && i % 100 == 0) values[i] ^= 1;
  }
  return tensor;
}

inline Value metadata() { return Map{{"format version", 1}}; }

inline Value specimen(bool changed = false) {
  Value tree = Map{{"null", nullptr},
                   {"bools", Value::tuple({false, true})},
                   {-25, List{0, -1, INT64_MIN, UINT64_MAX}},
                   {"float", -2.5},
                   {"text", "é\n"},
                   {"bytes", Bytes{std::byte{0}, std::byte{255}}},
                   {"record", Record{"a.B", List(17, "x"), Map{{"version", 2}}}},
                   {"scalar", counting(DType::opaque(3), {}, 0)},
                   {"empty", Tensor::empty(DType::kF32, {2, 0})},
                   {"two chunks", counting(DType::kI32, {65537}, 0)}};
  const Attributes attributes{Framework::kTorch, true, {Device::kCuda, 1}, "bfloat16", {{"k", "v"}}};
  tree["weights"] = weights(changed).with_attributes(attributes);
  tree["tied"] = tree["weights"];
  for (const auto& [first, last] : {std::pair(1, 31), {66, 67}, {70, 87}, {93, 93}, {98, 99}, {103, 105}}) {
    for (int number = first; number <= last; ++number) {
      const DType dtype = dtype_from_number(number).value();
      tree["dtypes"][number] = counting(dtype, {2, dtype.block_elements()}, number);
    }
  }
  return tree;
}

}  // namespace keg::test::v1
