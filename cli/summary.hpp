#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "tensorkeg/tensor.hpp"

namespace keg::cli {

/// Statistics of some numbers. All but the counts of NaN and Inf are of the finite ones. Long doubles hold
/// every 64-bit integer, and the squares of the largest doubles.
struct Moments {
  std::uint64_t finite = 0;
  std::uint64_t nan = 0;
  std::uint64_t inf = 0;
  long double min = std::numeric_limits<long double>::infinity();
  long double max = -std::numeric_limits<long double>::infinity();
  long double mean = 0;
  long double squared_deviations = 0;

  void add(long double number, std::uint64_t times = 1);
  void add(const Moments& other);
  [[nodiscard]] double standard_deviation() const;
};

/// Bins of equal width from min to max. The last includes max, and if that is min too, the first has all.
using Histogram = std::array<std::uint64_t, 16>;

struct Summary {
  Moments moments;
  Histogram histogram{};
};

/// One for each tensor, which must be numeric. Complex numbers count by their magnitudes. The results do not
/// depend on the number of threads.
std::vector<Summary> summarise(const std::vector<Tensor>& tensors, int threads);

}  // namespace keg::cli
