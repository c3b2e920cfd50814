#pragma once

#include <optional>

#include "codec/kernels/kernels.hpp"

namespace keg::codec {

/// Turns the elements of a floating or quantised type into those of a floating one, as torch and ggml do.
class Cast {
 public:
  static bool takes(DType from);
  static bool gives(DType to);

  /// A finite value that the new type cannot hold.
  struct Misfit {
    std::size_t index;
    double value;
  };

  Cast(DType from, DType to, const Kernels& kernels = chosen_kernels());

  /// `count` elements from the start of a block, and whole blocks if they are quantised. The types differ.
  /// Nothing needs to be aligned.
  [[nodiscard]] std::optional<Misfit> run(const std::byte* in, std::size_t count, std::byte* out) const;

 private:
  // These take whole groups, and no more than a tile.
  const Byte* widened(const std::byte* in, std::size_t count, Byte* floats) const;
  [[nodiscard]] std::optional<Misfit> run_tile(const std::byte* in, std::size_t count, std::byte* out) const;
  [[nodiscard]] bool fits(float value) const;

  DType from_;
  DType to_;
  CastKernels::Widen widen_;
  CastKernels::Narrow narrow_;
  float values_[256] = {};  // of each pattern, if `from_` has at most 8 bits
};

}  // namespace keg::codec
