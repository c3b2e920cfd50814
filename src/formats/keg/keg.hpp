#pragma once

#include "engine/layout.hpp"
#include "formats/format.hpp"

// The .keg format. Its namespace is `native`, since `keg` is the library's.
namespace keg::formats::native {

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options);

/// The whole of an uncompressed file, or with `index_first` of a message. It refers to `tree`'s tensors.
engine::Layout lay_out(const Value& tree, const WriteOptions& options, bool index_first);

/// Whether a tree's tensors get compressed, or stored as changes.
bool is_coded(const WriteOptions& options);

/// Writes the chunks of a compressed or delta message to `data`, and returns all that goes in front of them.
engine::Layout code_message(const Value& tree, const WriteOptions& options, io::Target& data);

extern const Format kFormat;

}  // namespace keg::formats::native
