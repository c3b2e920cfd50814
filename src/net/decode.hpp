#pragma once

#include <vector>

#include "engine/read.hpp"
#include "io/reader.hpp"
#include "tensorkeg/message.hpp"

namespace keg::direct {
struct Destination;
}

namespace keg::net {

/// A message from when its header is known until its tensors have their memory.
class Decoding {
 public:
  /// Decodes the index, and checks that the tensors take at most `max_bytes`. `limit` names that bound.
  /// `options` must outlive this.
  Decoding(io::ReaderPtr reader, const ReadOptions& options, std::uint64_t max_bytes, std::string_view limit);
  /// Also applies `like`, `on_header` and `into`.
  Decoding(io::ReaderPtr reader, const ReceiveOptions& options);
  Decoding(const Decoding&) = delete;
  Decoding& operator=(const Decoding&) = delete;

  /// Whether the caller gave tensors to fill.
  [[nodiscard]] bool has_destinations() const { return !copies_.empty(); }

  /// The last call, once all of the message can be read.
  Value finish(bool may_view = true) &&;

  /// Whether a typed value can take its tensors as they come: none is coded, or wanted twice.
  [[nodiscard]] bool can_be_read_once() const;
  /// The last call for a typed value, which reads what it wants. `threads` stands for the option.
  void finish_into(const direct::Destination& typed, bool may_view, int threads) &&;

  /// If the bytes of each tensor can go from the transport straight to its memory, gives all of them memory
  /// and returns the copies to make, in the order of the bytes.
  std::optional<std::vector<engine::Copy>> place();
  /// The last call, once those have been made.
  Value finish_placed() &&;

 private:
  void expect(const Value& like) const;
  void give_memory(std::span<Tensor* const> tensors);
  void adopt_destinations();
  void take_views(std::span<Tensor* const> tensors);

  io::ReaderPtr reader_;
  const ReadOptions& options_;
  Value metadata_;
  Value tree_;
  std::vector<Tensor*> tensors_;
  std::vector<std::size_t> first_tied_;
  std::vector<engine::Copy> copies_;
};

/// What a call that receives was asked for.
struct Wanted {
  const ReceiveOptions& options;
  /// If it is set, this is filled and the result is null. The options then have no `into` or `on_header`.
  const direct::Destination* typed = nullptr;
};

/// Decodes a message that was received whole. Its tensors are views of that memory where they can be.
Value decode_whole(const std::string& name, const io::Mapping& memory, std::uint64_t size, Wanted wanted);
Value decode_whole(io::ReaderPtr message, Wanted wanted, bool may_view);

/// Fills a typed value from a tree that was received from `name`.
void convert(const std::string& name, const Value& tree, const direct::Destination& typed,
             const ReadOptions& options);

}  // namespace keg::net
