#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorkeg/tensor.hpp"

namespace keg {

/// Where a tensor's bytes lie, whatever its dtype: equal runs of adjacent bytes, at the points of a grid.
/// A *position* counts bytes in the dense, row-major form; an *offset* counts from the first element.
class Runs {
 public:
  /// Throws kInvalidArgument if the strides split a block or reach 2^62 bytes.
  Runs(DType dtype, const Shape& shape, const Shape& strides);
  explicit Runs(const Tensor& tensor);

  struct Axis {
    std::uint64_t count;
    std::int64_t stride;  ///< In bytes.
  };
  /// The grid, innermost first.
  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  [[nodiscard]] std::uint64_t run_bytes() const { return run_; }

  [[nodiscard]] bool is_one_run() const { return axes_.empty(); }
  /// The lowest offset, and one past the highest.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> extent() const { return {lowest_, highest_}; }
  /// Whether offsets rise with positions.
  [[nodiscard]] bool ascends() const;

  [[nodiscard]] std::int64_t offset_of(std::uint64_t position) const;
  /// The first position that lies at `offset` or after it. Needs `ascends()`.
  [[nodiscard]] std::uint64_t position_at(std::int64_t offset) const;

  /// Copies the bytes from `position` on into `out`. Offset `base_offset` is at `base`.
  void gather(const std::byte* base, std::uint64_t position, std::span<std::byte> out,
              std::int64_t base_offset = 0) const;
  /// The reverse of `gather`.
  void scatter(std::byte* base, std::uint64_t position, std::span<const std::byte> in) const;

 private:
  template <bool kGather>
  void copy(std::byte* base, std::int64_t base_offset, std::uint64_t position, std::byte* dense,
            std::uint64_t size) const;

  std::vector<Axis> axes_;  // innermost first
  std::uint64_t run_ = 0;
  std::int64_t lowest_ = 0;
  std::int64_t highest_ = 0;
};

/// Reverses each `unit` bytes.
void swap_bytes(std::span<std::byte> bytes, std::size_t unit);

/// Copies dense, little-endian bytes out of a tensor in CPU memory, from `position` on.
void copy_out(const Tensor& from, std::uint64_t position, std::span<std::byte> out);

/// Copies every element between tensors in CPU memory that have one dtype and shape, and do not overlap.
void copy_elements(const Tensor& from, const Tensor& to);

}  // namespace keg
