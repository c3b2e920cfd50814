#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/pieces.hpp"
#include "tensorkeg/elements.hpp"
#include "tensorkeg/value.hpp"

namespace keg::cli {

/// The elements of a tensor that a NumPy-style subscript picks, read as they are asked for. The blocks of a
/// quantised tensor stand for its elements.
class Selection {
 public:
  /// `subscript` is what lies between the brackets: "0, 2:8, ::-1". Throws kInvalidArgument, or kNotFound for
  /// an index that is out of range.
  Selection(const Tensor& tensor, std::string_view subscript);

  [[nodiscard]] DType dtype() const { return tensor_.dtype(); }
  /// Without the dimensions that an integer picked.
  [[nodiscard]] const Shape& shape() const { return shape_; }

  /// Says that every element will be asked for, in order.
  void expect_all();

  /// A bool, an integer, a float, a tuple of two floats if complex, or bytes if not numeric.
  Value at(const Shape& index);

 private:
  [[nodiscard]] Value element(const std::byte* data, std::uint64_t position) const;

  Tensor tensor_;
  std::int64_t unit_;  // The elements in one of ours.
  std::vector<Axis> axes_;
  Shape shape_;

  // A dense tensor is read a piece at a time, which also serves slices that split the bytes of a packed type.
  Pieces pieces_;
  PieceBuffer buffer_;
  const std::byte* piece_data_ = nullptr;
  std::uint64_t piece_number_ = 0;
};

}  // namespace keg::cli
