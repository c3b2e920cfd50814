#pragma once

#include <optional>

#include "core/footprint.hpp"
#include "tensorkeg/tensor.hpp"

namespace keg {

namespace engine {
struct Blob;
}

inline constexpr std::size_t kMaxRank = 64;

/// The dense size of a tensor. Empty if the shape is not possible: a negative size, too many dimensions, 2^62
/// bytes or more, or rows that are not whole quantised blocks.
std::optional<std::uint64_t> dense_size(DType dtype, const Shape& shape);

/// Why a tensor cannot have so many dimensions. Its code is kLimit.
std::string too_many_dimensions();

/// Row-major strides. A size of 0 counts as 1.
Shape dense_strides(const Shape& shape);

/// Nearly all attributes are one of a few, which cost no allocation and no count.
std::shared_ptr<const Attributes> share_attributes(Attributes attributes);

struct Tensor::Impl {
  DType dtype{};
  Shape shape{};
  Shape strides{};  // empty when row-major with no gaps
  bool big_endian = false;
  bool writable = false;
  Device device{};
  void* stream = nullptr;
  std::uint64_t byte_size = 0;

  // In memory...
  std::byte* data = nullptr;
  std::shared_ptr<const void> owner{};
  Footprint origin{};  // what it is a copy of, if anything
  // ...or lazy, with its first element `offset` bytes into a blob.
  std::shared_ptr<engine::Blob> blob{};
  std::uint64_t offset = 0;

  std::shared_ptr<const Attributes> attributes{};  // null for the defaults

  static const Impl& of(const Tensor& tensor) { return *tensor.impl_; }
  /// Checks the shape and strides, and sets `byte_size`. Throws kInvalidArgument or kLimit.
  [[gnu::visibility("hidden")]] static Tensor make(Impl impl);
  /// The description, to change for this tensor alone. It is copied only if another tensor shares it.
  [[gnu::visibility("hidden")]] static Impl& edit(Tensor& tensor);
  /// The same, but blank, for a caller that has checked what it fills in. The shape keeps its memory.
  [[gnu::visibility("hidden")]] static Impl& renew(Tensor& tensor);
};

/// Makes a lazy tensor a view of CPU memory that has its values, densely unless `strides` are given.
void put_in_memory(Tensor& lazy, std::byte* data, std::shared_ptr<const void> owner, bool writable,
                   Shape strides = {});

/// The view `memory`, with the attributes of `original`.
Tensor with_attributes_of(const Tensor& original, Tensor memory);

/// "f32 [2, 3]"
std::string describe(const Tensor& tensor);

/// For each tensor, the position of the first that it is tied to: its own, if there is no earlier one.
std::vector<std::size_t> first_tied(std::span<const Tensor* const> tensors);

}  // namespace keg
