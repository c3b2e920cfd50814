#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/strided.hpp"
#include "device/driver.hpp"

namespace keg::device {

/// Consecutive bytes of a strided tensor's dense form that also make a box in its grid.
///
/// A device copies rows, and cannot reorder elements. So a box is *staged* in the order in which the device
/// holds it, less the gaps and repeats, and the CPU converts between that and the dense form.
class Box {
 public:
  /// The largest box that starts at `position` and has at most `most` bytes.
  Box(const Runs& runs, std::uint64_t position, std::uint64_t most);

  /// Of the dense form. The staged form is no larger.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Whether the staged form is the dense form.
  [[nodiscard]] bool is_in_order() const { return staged_.is_one_run(); }

  /// The copies between the tensor whose first element is at `data` and the staged form. They touch no byte
  /// in the tensor's gaps.
  void add_copies(std::byte* data, std::byte* staged, std::vector<Rows>& copies) const;

  void to_dense(const std::byte* staged, std::byte* dense) const;
  void to_staged(const std::byte* dense, std::byte* staged) const;

 private:
  std::uint64_t size_ = 1;
  std::int64_t lowest_;           // on the device, from the tensor's first element
  std::vector<Runs::Axis> axes_;  // on the device, by rising stride; the first is the bytes of a row
  Runs staged_{DType::kU8, {}, {}};
  std::int64_t first_staged_ = 0;  // where the dense form's first byte is staged
};

}  // namespace keg::device
