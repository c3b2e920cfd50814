#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/blob.hpp"
#include "engine/control.hpp"
#include "io/pages.hpp"

namespace keg::engine {

/// Some of a tensor's bytes, counted in its dense, row-major, little-endian form.
struct Range {
  const Tensor* tensor;  ///< One that `streamable` returned.
  std::uint64_t position;
  std::uint64_t size;
  std::byte* to;  ///< Null: check the bytes and keep none.
  /// A tensor on a device, of the same dtype and shape, that gets the bytes. `to` is then its `data()`.
  const Tensor* onto = nullptr;
  /// The new memory that `to` lies in, if any. One read has only one such.
  const io::Pages* pages = nullptr;
};

/// Whether the tensor's dense form lies at `data()`, for the CPU to read.
inline bool is_plain_memory(const Tensor& tensor) {
  return tensor.is_dense() && !tensor.is_lazy() && tensor.device().type == Device::kCpu;
}

/// Whether any range of the tensor can be read cheaply.
bool is_streamable(const Tensor& tensor);
/// The tensor, or an equal one of which that is true. Throws if it is on a device and out of reach.
Tensor streamable(const Tensor& tensor);
/// Reads a lazy tensor in the order of its bytes, and returns the same view of that new memory.
Tensor read_in_stored_order(const Tensor& tensor, bool verify, Control& control);

/// Reads, checks and decodes ranges of tensors, wherever they are. Every read comes down to this.
/// With `keep_cached`, a file's bytes are left in the page cache even where that is slower.
void read_ranges(std::span<const Range> ranges, bool verify, Control& control, bool keep_cached = false);
/// The same for ranges that are each all of a tensor, streamable or not.
void read_wholes(std::vector<Range> ranges, bool verify, Control& control);
/// Checks ranges of one input through `mapped`, which holds its bytes from `offset` on.
void check_mapped(std::span<const Range> ranges, std::span<const std::byte> mapped, std::uint64_t offset,
                  Control& control);
/// Reads one range, checked, on the calling thread.
void read_range(const Tensor& tensor, std::uint64_t position, std::span<std::byte> out);

/// Tensors of one dtype and shape. `from` may be lazy, and either may have any strides and device.
struct Copy {
  Tensor from;
  Tensor to;
};

/// The same as making the copies in order, from the values that the sources had before, whatever memory they
/// share. Copies into views of exactly the same memory must agree.
class Filling {
 public:
  /// Writes nothing. With `check_first`, or if a delta's base is among the destinations, it checks every
  /// source and stages those that are remote.
  Filling(std::span<const Copy> copies, bool verify, bool check_first, Control& control);
  /// After such a check it cannot be cancelled. Its errors say that the destinations are mixed.
  void run(Control& control) const;

 private:
  friend void copy(std::span<const Copy> copies, bool verify, Control& control);
  void write(Control& control) const;

  // The copies of one round touch no common memory, so their threads may make them in any order.
  std::vector<std::vector<Copy>> rounds_;
  bool verify_;
  bool is_checked_;
};

/// The same in one pass, into memory that nobody sees if it fails.
void copy(std::span<const Copy> copies, bool verify, Control& control);

/// Whether the order of the copies can matter.
bool destinations_overlap(std::span<const Copy> copies);

/// Replaces each lazy tensor with one in memory, mapped if `map` and possible. Tied tensors stay tied.
/// `will_copy` is told of each that is not mapped, before any is read.
void load(std::span<Tensor* const> tensors, bool verify, bool map, Control& control,
          void (*will_copy)(const Tensor&) = nullptr);

/// Checks all of the blobs that these lazy tensors are views of.
void verify(std::span<const Tensor> tensors, Control& control);

}  // namespace keg::engine
