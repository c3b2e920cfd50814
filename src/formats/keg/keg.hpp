#pragma once

#include "engine/layout.hpp"
#include "formats/format.hpp"

// The .keg format. Its namespace is `native`, since `keg` is the library's.
namespace keg::formats::native {

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options);

/// The whole of an uncompressed file, or with `index_first` of a message. It refers to `tree`'s tensors.
engine::Layout lay_out(const Value& tree, const WriteOptions& options, bool index_first);

extern const Format kFormat;

}  // namespace keg::formats::native
