#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "engine/blob.hpp"
#include "formats/flat.hpp"
#include "io/cursor.hpp"
#include "tensorkeg/serial/tensor.hpp"

// For formats whose headers are typed values.
namespace keg::formats {

/// Counts a file's header bytes against their limit, whether it is being read or written.
class HeaderBudget {
 public:
  /// `reader` is null when writing.
  explicit HeaderBudget(const Limits& limits, const io::Reader* reader = nullptr)
      : limit_(limits.max_header_bytes), reader_(reader) {}

  /// Throws kLimit.
  void spend(std::uint64_t bytes);

 private:
  std::uint64_t limit_;
  const io::Reader* reader_;
  std::uint64_t spent_ = 0;
};

/// Walks an input front to back: headers are decoded, and tensors are passed over. Every Error names the
/// input.
class TypedReader {
 public:
  TypedReader(const io::ReaderPtr& reader, const Limits& limits)
      : reader_(reader), cursor_(*reader), budget_(limits, reader.get()) {}

  [[nodiscard]] std::uint64_t offset() const { return cursor_.offset(); }
  [[nodiscard]] std::uint64_t remaining() const { return cursor_.remaining(); }

  /// `what` names the values in messages.
  template <class W, class... T>
  void read(std::string_view what, T&&... values) {
    Status status;
    serial::InCursor<W, Medium> in({this, what}, status, Limits{}.max_depth);
    if (!in(values...)) reader_->fail(status.code(), "{}: {}", what, status.message());
  }

  /// Header bytes, valid until the next call.
  std::span<const std::byte> bytes(std::uint64_t size, std::string_view what);
  /// Passes over a tensor's bytes.
  std::shared_ptr<engine::Blob> blob(std::string name, std::uint64_t size);
  /// Calls `check`, and puts the names of the input and the tensor on an Error from it.
  serial::TensorType checked(std::string_view name, const std::function<serial::TensorType()>& check) const;
  /// Throws kCorrupt if bytes are left.
  void expect_end(std::string_view after) const;

 private:
  struct Medium {
    std::size_t get(void* data, std::size_t size) const;
    [[nodiscard]] std::uint64_t position() const { return owner->offset(); }

    TypedReader* owner;
    std::string_view what;
  };

  io::ReaderPtr reader_;
  io::Cursor cursor_;
  HeaderBudget budget_;
};

/// The lazy tensor over all of `blob`.
Tensor typed_tensor(std::shared_ptr<engine::Blob> blob, serial::TensorType type);

/// An objection for `FlatRules`: the dtype of a tensor for which `describe` throws.
std::function<std::string(const Named&)> objects_to_dtype(std::function<void(const Tensor&)> describe);

}  // namespace keg::formats
