#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorkeg/error.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/value.hpp"

#pragma GCC visibility push(default)
// Trees as bytes for any transport. For a struct, see typed_message.hpp.
namespace keg {

/// A tree encoded as a header, and buffers that point at its tensors. End to end they are a .keg file.
///
/// Ownership: it shares the tensors' bytes. Only those that are not dense and in CPU memory are copied.
/// Lifetime:  the tensors must not be written to until it has been sent, since their checksums are taken.
/// Threads:   a Message never changes, so any number of threads may use one.
class Message {
 public:
  /// Of the options, `metadata`, `compression`, `base`, `threads`, `limits` and the callbacks apply.
  explicit Message(const Value& tree, const WriteOptions& options = {});

  /// The bytes of all the buffers.
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  /// The first is the header, and none is empty. They are valid as long as this or a copy of it is.
  [[nodiscard]] std::span<const std::span<const std::byte>> buffers() const& noexcept { return buffers_; }
  [[nodiscard]] Tensor::OwningSpan<const std::span<const std::byte>> buffers() && {
    const auto kept = std::make_shared<const Message>(*this);
    return {kept->buffers(), kept};
  }
  /// Puts the buffers end to end. Throws kInvalidArgument if `out` is smaller than `size()`.
  void copy_to(std::span<std::byte> out) const;

 private:
  std::uint64_t size_ = 0;
  std::vector<std::span<const std::byte>> buffers_;
  std::shared_ptr<const void> owner_;
};

/// Checks a message, which may be cut into buffers at any places, and returns its tree in new memory. With
/// `options.mmap`, a tensor that lies aligned and uncompressed in one buffer is a read-only view of it
/// instead.
///
/// Lifetime: the buffers must stay unchanged while such views exist. `owner`, if given, is kept for as long.
/// Throws:   Error, with kCorrupt or kTruncated if the message is damaged.
[[nodiscard]] Value decode_message(std::span<const std::span<const std::byte>> buffers,
                                   const std::shared_ptr<const void>& owner = {},
                                   const ReadOptions& options = {});
/// The same, with views that can be written to.
[[nodiscard]] Value decode_message(std::span<const std::span<std::byte>> buffers,
                                   const std::shared_ptr<const void>& owner = {},
                                   const ReadOptions& options = {});
[[nodiscard]] inline Value decode_message(std::span<const std::byte> bytes,
                                          const std::shared_ptr<const void>& owner = {},
                                          const ReadOptions& options = {}) {
  return decode_message(std::span(&bytes, 1), owner, options);
}

/// Sees a message before its tensors arrive, and returns what to use as `ReceiveOptions::into`. It can refuse
/// the message by throwing. The tree's tensors are lazy, and may be inspected but not read.
using HeaderCallback = std::function<Value(const Value& tree, const Value& metadata)>;

struct ReceiveOptions {
  /// The most bytes in one message, both as it travels and when decoded. Checked before allocating.
  std::uint64_t max_bytes = std::uint64_t{64} << 30;
  /// Unless it is null, the message must have exactly this tree's tensors, by path, dtype and shape. Their
  /// values are never touched.
  Value like{};
  /// Tensors to fill, which are matched as by `read_into` and stand in the result. The others get new memory.
  Value into{};
  HeaderCallback on_header{};
  /// `format` and `mmap` do not apply.
  ReadOptions read{};
};

/// For transports on which the receiver must know each size beforehand, such as MPI and gloo. `send` is
/// called with blocks of at most 8 MiB, each valid during that call only. Large tensors are not copied.
void send_blocks(const Message& message, const std::function<void(std::span<const std::byte>)>& send);

/// `receive` is called once for each call of `send`, to fill as many bytes. That holds even if the message is
/// refused or damaged, so the two sides stay in step. `name` stands for the sender in errors.
[[nodiscard]] Value receive_blocks(const std::function<void(std::span<std::byte>)>& receive,
                                   const ReceiveOptions& options = {}, const std::string& name = "<message>");

}  // namespace keg
#pragma GCC visibility pop
