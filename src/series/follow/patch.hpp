#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensorkeg/value.hpp"

namespace keg::series {

/// The bytes of the units that a patch changes: those of an element, or 1 if elements have no such size.
int unit_of(DType dtype);

/// The changes to up to one chunk of a tensor's dense bytes.
class Patch {
 public:
  Patch() = default;
  /// The units of `values` at which `a` and `b` differ. A null `b` stands for zeros, and a null `a` for all
  /// units.
  Patch(std::uint64_t position, std::span<const std::byte> values, int unit, const std::byte* a,
        const std::byte* b);

  [[nodiscard]] std::size_t count() const { return count_; }
  /// Whether `apply` writes all the bytes, changed or not.
  [[nodiscard]] bool is_dense() const { return count_ != 0 && places_.empty(); }

  /// To a tensor in CPU memory, with any strides.
  void apply(const Tensor& tensor) const;
  /// Visits each change, with the number of its unit in the tensor.
  void for_each(const std::function<void(std::uint64_t unit, const std::byte* value)>& visit) const;

 private:
  std::uint64_t position_ = 0;
  std::size_t unit_ = 1;
  std::size_t count_ = 0;
  // Few changes are places and their values. Many are all the values, and a bit for each unless all changed.
  std::vector<std::uint32_t> places_;
  std::vector<std::uint64_t> marks_;
  Bytes values_;
};

}  // namespace keg::series
