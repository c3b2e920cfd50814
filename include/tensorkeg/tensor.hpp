#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorkeg/abi.hpp"
#include "tensorkeg/dtype.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// Sizes, or strides in elements, outermost dimension first. A tensor has at most 64 dimensions.
using Shape = std::vector<std::int64_t>;

/// Where a tensor's bytes are. The numbers are DLPack's, and any of its others may be cast to `Type`.
struct Device {
  enum Type : std::int32_t { kCpu = 1, kCuda = 2, kOpenCl = 4, kMetal = 8, kRocm = 10, kWebGpu = 15 };
  Type type = kCpu;
  std::int32_t index = 0;

  friend bool operator==(Device, Device) = default;
};

/// The library whose array a tensor was.
enum class Framework : std::uint8_t { kNone, kNumpy, kTorch, kJax };

/// What a file records about a tensor beside its values. A .keg file keeps all of it. Other formats keep what
/// they have room for, and only the loss of `metadata` is an error.
struct Attributes {
  Framework framework = Framework::kNone;
  bool requires_grad = false;
  /// Where the tensor was when it was first saved. For a tensor on a device, it is always that device.
  Device saved_on{};
  /// A foreign format's own word for the dtype, where the DType alone would not give it back.
  std::string dtype_spelling{};
  /// The user's own text, in order.
  std::vector<std::pair<std::string, std::string>> metadata{};

  friend bool operator==(const Attributes&, const Attributes&) = default;
};

/// Part of one dimension, with Python's meaning: negative positions count from the end, and positions past
/// either end are clamped.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// How elements lie in memory that is not dense, row-major, little-endian and on the CPU.
struct MemoryLayout {
  /// In elements; they may be negative or zero. Empty means dense and row-major.
  Shape strides{};
  bool big_endian = false;
  Device device{};
};

/// A typed, shaped view of bytes. Copying a Tensor copies the handle, and both see the same bytes.
///
/// A tensor from `Archive::tree` or `Archive::at` is *lazy*: its bytes are still in the file. It can be
/// inspected, sliced, given to `keg::read`, and saved.
///
/// Ownership: a tensor shares ownership of its bytes, or its open file, unless it was made by `borrow`.
/// Threads:   a Tensor never changes, so any number of threads may use one. Its bytes are not guarded.
/// Throws:    Error, with kInvalidArgument for a shape or view that is not possible, and kLimit for more
///            than 64 dimensions.
class Tensor {
 public:
  /// A u8 tensor of shape [0].
  Tensor();

  /// New dense memory, aligned to 64 bytes and not initialised.
  [[nodiscard]] static Tensor empty(DType dtype, Shape shape);

  /// A view of memory that `owner` keeps alive. `data` points at the first element. The tensor is read-only
  /// if `data` is const.
  [[nodiscard]] static Tensor share(std::shared_ptr<const void> owner, void* data, DType dtype, Shape shape,
                                    MemoryLayout layout = {});
  [[nodiscard]] static Tensor share(std::shared_ptr<const void> owner, const void* data, DType dtype,
                                    Shape shape, MemoryLayout layout = {});

  /// A view of the caller's memory, which must outlive the tensor and all its copies. The span must have
  /// exactly the tensor's size.
  template <class T, std::size_t N>
  [[nodiscard]] static Tensor borrow(std::span<T, N> values, DType dtype, Shape shape) {
    Tensor tensor = share(nullptr, values.data(), dtype, std::move(shape));
    tensor.expect_bytes(values.size_bytes());
    return tensor;
  }
  template <class T, std::size_t N>
  [[nodiscard]] static Tensor borrow(std::span<T, N> values, Shape shape) {
    return borrow(values, DType::of<T>(), std::move(shape));
  }

  [[nodiscard]] DType dtype() const noexcept;
  [[nodiscard]] const Shape& shape() const& noexcept;
  [[nodiscard]] Shape shape() && { return shape(); }
  /// One for each dimension, in elements.
  [[nodiscard]] Shape strides() const;
  [[nodiscard]] Device device() const noexcept;
  [[nodiscard]] const Attributes& attributes() const& noexcept;
  [[nodiscard]] Attributes attributes() && { return attributes(); }
  [[nodiscard]] std::uint64_t element_count() const noexcept;
  /// The size of its elements when laid out densely.
  [[nodiscard]] std::uint64_t byte_size() const noexcept;

  /// Row-major with no gaps, and little-endian.
  [[nodiscard]] bool is_dense() const noexcept;
  [[nodiscard]] bool is_lazy() const noexcept;
  [[nodiscard]] bool is_writable() const noexcept;

  /// The first element, on `device()`. Null if lazy. Write through it only if `is_writable()`.
  [[nodiscard]] std::byte* data() const noexcept;
  /// The bytes of a dense tensor in CPU memory. Throws kInvalidArgument for any other.
  [[nodiscard]] std::span<const std::byte> bytes() const&;
  /// The elements of such a tensor. Throws kMismatch if T is not its dtype, and kInvalidArgument if the data
  /// is not aligned, or is read-only and T is not const.
  template <class T>
  [[nodiscard]] std::span<T> values() const& {
    return {static_cast<T*>(typed_data(DType::of<T>(), !std::is_const_v<T>)), element_count()};
  }

  /// What those two give for a temporary: a span that keeps the bytes alive, as for the length of a loop.
  template <class T>
  struct OwningSpan : std::span<T> {
    std::shared_ptr<const void> owner;
  };
  [[nodiscard]] OwningSpan<const std::byte> bytes() && { return {bytes(), impl_}; }
  template <class T>
  [[nodiscard]] OwningSpan<T> values() && {
    return {values<T>(), impl_};
  }

  /// A view of part of the leading dimensions. Packed and quantised types are cut at whole blocks only.
  [[nodiscard]] Tensor slice(const std::vector<Slice>& slices) const;
  /// A view with another shape. Any tensor can gain or lose dimensions of size 1; only a dense one can change
  /// in other ways.
  [[nodiscard]] Tensor reshape(Shape shape) const;
  /// The same view, with other attributes.
  [[nodiscard]] Tensor with_attributes(Attributes attributes) const&;
  [[nodiscard]] Tensor with_attributes(Attributes attributes) &&;
  /// The same view of device memory, which is read and written after the work queued on `stream`: for CUDA, a
  /// `cudaStream_t` that outlives the view. Other tensors use their device's default stream.
  [[nodiscard]] Tensor with_stream(void* stream) const;
  /// The same view, for bindings that copy an array in order to save it. A delta stores in full a tensor that
  /// shares memory with its base, and judges this one by the memory of `original`, which it does not keep.
  [[nodiscard]] Tensor as_copy_of(const Tensor& original) const;
  /// A dense copy of a tensor that is in CPU memory, with its attributes.
  [[nodiscard]] Tensor clone() const;

  /// Whether their elements mean the same. Opaque types of one size differ if their `dtype_spelling` does, as
  /// NumPy's dates of two units do.
  [[nodiscard]] bool has_dtype_of(const Tensor& other) const noexcept;

  /// Whether both are the same view of the same bytes. Such tensors are saved once and load as one. Tensors
  /// with no elements are never tied.
  [[nodiscard]] bool is_tied_to(const Tensor& other) const noexcept;

  /// Equal dtype, shape and bits, whatever the strides and attributes. Both must be in CPU memory.
  friend bool operator==(const Tensor& a, const Tensor& b);

  struct Impl;

 private:
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  void expect_bytes(std::size_t size) const;
  [[nodiscard]] void* typed_data(DType dtype, bool for_writing) const;

  std::shared_ptr<const Impl> impl_;
};

/// A hash and an equality under which tied tensors are one key.
struct Tied {
  std::size_t operator()(const Tensor& tensor) const noexcept;
  bool operator()(const Tensor& a, const Tensor& b) const noexcept { return a.is_tied_to(b); }
};

/// "[2, 3]"
[[nodiscard]] std::string to_string(const Shape& shape);
/// "cpu", "cuda:0"
[[nodiscard]] std::string to_string(Device device);

}  // namespace keg
#pragma GCC visibility pop

/// Like any span, it converts to other spans even as a temporary.
template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<keg::Tensor::OwningSpan<T>> = true;
