#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "tensorkeg/tensor.hpp"

namespace keg::cli {

/// How the elements of two tensors differ. Those of one dtype differ if their bits do, and those of two if
/// their values do. Quantised types are compared by blocks, and neither they nor opaque ones have distances.
struct Difference {
  std::uint64_t differing = 0;
  /// Those of them with no finite distance, as between a number and a NaN. They are in no other figure.
  std::uint64_t not_finite = 0;
  double max_distance = 0;
  long double total_distance = 0;
};

/// Whether they have one shape, and either one dtype or dtypes that are both real or both complex.
bool are_comparable(const Tensor& a, const Tensor& b);

/// One for each pair, which must be comparable. The results do not depend on the number of threads.
std::vector<Difference> compare(const std::vector<std::pair<Tensor, Tensor>>& pairs, int threads);

}  // namespace keg::cli
