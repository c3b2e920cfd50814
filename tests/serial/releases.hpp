#pragma once

#include <chrono>
#include <string>
#include <variant>
#include <vector>

#include "tensorkeg/serial/traits.hpp"

// One struct through five releases. tests/golden/releases/N.keg is what release N saved of its `sample()`.
// Neither a release nor its file is ever changed.

namespace keg::test::release1 {

enum class Activation { kRelu, kGelu };
struct Sgd {
  float momentum = 0;
  bool operator==(const Sgd&) const = default;
};
struct Adam {
  std::vector<float> moments;
  bool operator==(const Adam&) const = default;
};

struct Run {
  Activation activation{};
  float lr = 0;
  std::vector<float> weights;
  std::variant<Sgd, Adam> optimiser;
  int warm_up = 0;
  double timeout = 0;
  bool operator==(const Run&) const = default;
};

inline Run sample() { return {Activation::kGelu, 0.5F, {1, 2, 3, 4}, Adam{{5, 6}}, 100, 1.5}; }

}  // namespace keg::test::release1

// Inserts an enumerator and an alternative, reorders the fields, and adds one.
namespace keg::test::release2 {

using release1::Adam, release1::Sgd;
enum class Activation { kTanh, kRelu, kGelu };
struct Lion {
  bool operator==(const Lion&) const = default;
};

struct Run {
  std::vector<float> weights;
  Activation activation{};
  std::variant<Lion, Adam, Sgd> optimiser;
  std::uint32_t seed = 42;
  float lr = 0;
  int warm_up = 0;
  double timeout = 0;
  bool operator==(const Run&) const = default;
};

inline Run sample() { return {{1, 2}, Activation::kRelu, Sgd{0.75F}, 7, 0.25F, 10, 2}; }

}  // namespace keg::test::release2

// Renames a field and an enumerator, retires a field, requires one, and widens two.
namespace keg::test::release3 {

using release2::Adam, release2::Lion, release2::Sgd;
enum class Activation { kGaussian, kRelu, kTanh };

struct Run {
  std::vector<double> weights;
  Activation activation{};
  std::variant<Lion, Adam, Sgd> optimiser;
  std::uint64_t seed = 42;
  float rate = 0;
  double timeout = 0;
  bool operator==(const Run&) const = default;
};

inline Run sample() { return {{0.1, 0.2}, Activation::kTanh, Lion{}, UINT64_MAX, 0.125F, 3}; }

}  // namespace keg::test::release3

template <>
struct keg::History<keg::test::release3::Activation> {
  static constexpr Renamed kRenamed[] = {{"kGelu", "kGaussian"}};
};

template <>
struct keg::History<keg::test::release3::Run> {
  static constexpr Renamed kRenamed[] = {{"lr", "rate"}};
  static constexpr std::string_view kRetired[] = {"warm_up"};
  static constexpr std::string_view kRequired[] = {"weights"};
};

// Changes what a field means, which takes a version.
namespace keg::test::release4 {

using release3::Activation, release3::Adam, release3::Lion, release3::Sgd;

struct Run {
  std::vector<double> weights;
  Activation activation{};
  std::variant<Lion, Adam, Sgd> optimiser;
  std::uint64_t seed = 42;
  float rate = 0;
  std::chrono::milliseconds timeout{};
  bool operator==(const Run&) const = default;
};

inline Run sample() {
  return {{8, 9}, Activation::kGaussian, Adam{{1}}, 4, 1, std::chrono::milliseconds(250)};
}

}  // namespace keg::test::release4

template <>
struct keg::History<keg::test::release4::Run> {
  static constexpr std::uint32_t kVersion = 2;
  using Previous = test::release3::Run;
  static test::release4::Run upgrade(Previous old) {
    return {std::move(old.weights),
            old.activation,
            std::move(old.optimiser),
            old.seed,
            old.rate,
            std::chrono::milliseconds(static_cast<std::int64_t>(old.timeout * 1000))};
  }
};

// Moves fields into layers, and counts time more finely.
namespace keg::test::release5 {

using release4::Activation, release4::Adam, release4::Lion, release4::Sgd;

struct Layer {
  std::vector<double> weights;
  Activation activation{};
  bool operator==(const Layer&) const = default;
};

struct Run {
  std::vector<Layer> layers;
  std::variant<Adam, Lion, Sgd> optimiser;
  std::uint64_t seed = 42;
  float rate = 0;
  std::chrono::microseconds timeout{};
  bool operator==(const Run&) const = default;
};

inline Run sample() {
  return {{{{1}, Activation::kRelu}, {{2}, Activation::kTanh}}, Lion{}, 5, 2, std::chrono::microseconds(1)};
}

}  // namespace keg::test::release5

template <>
struct keg::History<keg::test::release5::Run> {
  static constexpr std::uint32_t kVersion = 3;
  using Previous = test::release4::Run;
  static test::release5::Run upgrade(Previous old) {
    test::release5::Run run{{{std::move(old.weights), old.activation}}, {}, old.seed, old.rate, old.timeout};
    std::visit([&](auto& held) { run.optimiser = std::move(held); }, old.optimiser);
    return run;
  }
};
