#pragma once

#include <cstddef>

#include "codec/kernels/kernels.hpp"

namespace keg::codec {

inline constexpr int kMaxTiers = 7;

/// How to code one plane. With no noise and no tiers, it is stored as it is.
struct Plan {
  /// The bits that look random, which are stored uncoded. The tiers code what is left without them.
  Byte noise = 0;
  int tier_count = 0;
  /// Each codes the escapes of the one before.
  Tier tiers[kMaxTiers];
};

/// Walks up to `wanted` places spread over `count`, at a stride that does not lock onto a matrix's columns.
class Sample {
 public:
  Sample(std::size_t count, std::size_t wanted)
      : size_(count < wanted ? count : wanted), step_(count <= wanted ? kOne : count * kOne / wanted) {
    if (step_ >= 2 * kOne) step_ -= step_ / 83;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t operator[](std::size_t i) const { return i * step_ / kOne; }

 private:
  static constexpr std::size_t kOne = 1 << 16;
  std::size_t size_;
  std::size_t step_;
};

/// The plan that suits a sample of the plane best. It uses integers alone, so every CPU picks the same.
Plan plan_plane(const Byte* plane, std::size_t count);

}  // namespace keg::codec
