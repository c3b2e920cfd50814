#pragma once

#include <optional>

#include "engine/layout.hpp"
#include "tensorkeg/io.hpp"
#include "tensorkeg/options.hpp"

namespace keg::net {

/// Throws if no message can be made of the tree with these options.
void check_message(const Value& tree, const WriteOptions& options);

/// The layout of a message that is better streamed than made a `Message`, which would hold a large copy of
/// tensors that are on devices, lazy or strided. Empty for any other.
std::optional<engine::Layout> layout_to_stream(const Value& tree, const WriteOptions& options);

/// Writes the bytes that the `Message` would have, on the calling thread and in bounded memory. The tensors
/// are read twice, since their checksums come first.
void stream(engine::Layout& layout, WriteOptions options, Sink& sink);

}  // namespace keg::net
