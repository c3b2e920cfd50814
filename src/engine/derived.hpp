#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/blob.hpp"

namespace keg::engine {

/// Bytes that are worked out from other lazy tensors, as by merging, reordering or inflating them. The engine
/// cuts them into tasks like any others, so `make` runs on its threads, and stops when the call is cancelled.
struct Derivation {
  /// All that `make` reads. The first names the file in messages.
  std::vector<Tensor> inputs;
  /// Fills `out` with the bytes from `offset` on, checking its inputs if `verify`.
  std::function<void(std::uint64_t offset, std::span<std::byte> out, bool verify)> make;
  /// Whether it can only make all the bytes at once. They are then kept until as many have been read.
  bool is_whole = false;
  /// Whether it is another form of the first input, so that how that is stored is how this is.
  bool stands_for_input = false;
  /// Whether `make` has the bytes already, however far its inputs are.
  bool is_at_hand = false;
};

/// A blob of `size` such bytes. `file` stands for its file in messages, unless it is empty.
std::shared_ptr<Blob> derived_blob(Derivation derivation, std::string name, std::uint64_t size,
                                   std::string file = {});

/// A file's own bytes, as an input.
Tensor stored_bytes(const io::ReaderPtr& reader, std::uint64_t offset, std::uint64_t size);

/// Visits the reader of each file that reading `tensor` may touch, through inputs and bases. One may come
/// twice.
void for_each_origin(const Tensor& tensor, const std::function<void(const io::Reader&)>& visit);

/// Whether any of those is far.
bool is_far(const Tensor& tensor);

}  // namespace keg::engine
