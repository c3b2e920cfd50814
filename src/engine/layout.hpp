#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "tensorkeg/tensor.hpp"

namespace keg::engine {

enum class Checksum {
  kNone,
  kChunks,  ///< A CRC32C of each chunk of each tensor.
  kWhole,   ///< One CRC-32 of each tensor.
};

/// A file as a format lays it out: tensors, the framing between them, and zeros wherever there is neither.
class Layout {
 public:
  /// A layout that does not start at 0 continues an output. Offsets count from the output's start.
  explicit Layout(Checksum checksum = Checksum::kNone, std::uint64_t start = 0)
      : checksum_(checksum), start_(start), end_(start) {}

  [[nodiscard]] std::uint64_t start() const { return start_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }

  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(as_bytes(text)); }
  template <class T>
  void add_number(T number) {
    add(std::as_bytes(std::span(&number, 1)));
  }
  /// The dense, little-endian bytes of any tensor. Returns its number: 0 for the first.
  std::size_t add(const Tensor& tensor);
  /// Throws kLimit if no output can have the tensor at that offset.
  static void expect_room(std::uint64_t offset, const Tensor& tensor);
  /// Zeros, up to a multiple of `alignment`.
  void align(std::uint64_t alignment);

  /// Framing that `seal` will change, since it holds checksums. Returns its offset.
  std::uint64_t add_unsealed(std::span<const std::byte> bytes);
  /// Called once, when `checksums` are known. It may change, through `framing`, what `add_unsealed` added.
  std::function<void(Layout&)> seal{};

  /// Bytes that one call added. Valid until more is added.
  [[nodiscard]] std::span<std::byte> framing(std::uint64_t offset, std::uint64_t size);
  /// A tensor's checksums, once written: one for each chunk, or one in all.
  [[nodiscard]] std::span<std::uint32_t> checksums(std::size_t tensor);

  // The rest is for the engine.

  struct Placed {
    Tensor tensor;  // streamable
    std::uint64_t offset;
    std::size_t first_checksum;
  };
  struct Literal {
    std::uint64_t offset;
    std::uint64_t size;
    std::size_t stored_at;
    bool unsealed;
  };
  [[nodiscard]] Checksum checksum() const { return checksum_; }
  [[nodiscard]] const std::vector<Placed>& tensors() const { return tensors_; }
  [[nodiscard]] const std::vector<Literal>& literals() const { return literals_; }
  [[nodiscard]] std::span<const std::byte> bytes_of(const Literal& literal) const {
    return {framing_.data() + literal.stored_at, literal.size};
  }

 private:
  void add_literal(std::span<const std::byte> bytes, bool unsealed);
  [[nodiscard]] std::size_t checksum_count(const Tensor& tensor) const;

  Checksum checksum_;
  std::uint64_t start_;
  std::uint64_t end_;
  std::vector<Placed> tensors_;
  std::vector<Literal> literals_;
  std::vector<std::byte> framing_;
  std::vector<std::uint32_t> checksums_;
};

}  // namespace keg::engine
