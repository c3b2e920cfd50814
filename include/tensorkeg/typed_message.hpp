#pragma once

#include <cstddef>
#include <span>

#include "tensorkeg/direct/typed.hpp"
#include "tensorkeg/message.hpp"
#include "tensorkeg/typed.hpp"

// Structs, and any other serializable type, as messages in one buffer. They have the form that `save` gives
// them, so any decoder of messages reads them as a tree. For a socket, see `Channel`.
namespace keg {

/// Replaces the contents of `message`, and keeps its memory. The options are those of `Message`.
///
/// Throws: as `Message` and `to_value` do, and then leaves `message` unchanged.
template <class T>
void encode_message_into(Bytes& message, const T& typed) {
  if (direct::Out out; direct::write(out, typed) && out.finish(message)) return;
  direct::encode_tree(message, serial::borrowed_value(typed), {});
}
template <class T>
void encode_message_into(Bytes& message, const T& typed, const WriteOptions& options) {
  if (direct::Out out; direct::Out::serves(options) && direct::write(out, typed) && out.finish(message))
    return;
  direct::encode_tree(message, serial::borrowed_value(typed, options.limits), options);
}

/// Checks a message, and gives `typed` its value. Vectors and strings keep their memory. A `Tensor` member is
/// replaced: with `options.mmap`, by a read-only view of `message` where it can be.
///
/// Throws: as `decode_message` and `load<T>` do. `typed` is then valid, but its value is unspecified.
template <class T>
void decode_message_into(std::span<const std::byte> message, T& typed,
                         const ReadOptions& options = serial::default_read_options()) {
  const std::shared_ptr<const void> no_owner;
  direct::In in(options, options.mmap ? &no_owner : nullptr, false);
  if (in.open(message) && direct::read(in, typed) && in.finish()) return;
  direct::decode_tree(message, direct::Destination(typed), options);
}

}  // namespace keg
