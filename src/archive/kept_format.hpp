#pragma once

#include "formats/format.hpp"

// A file whose name does not give its format, such as pytorch_model.bin, has readers that expect it to stay.
namespace keg::archive {

/// The format of the file at `path`, if nothing else chooses one and it is not .keg. Otherwise null.
const formats::Format* format_to_keep(const Output& output, const WriteOptions& options);

/// Throws kUnsupported unless the tree would come back from that format with the same keys and kinds.
void expect_same_tree(const formats::Format& format, const Value& tree, const WriteOptions& options);

/// `refusal`, with where the format came from and how to choose another.
Error as_kept(const formats::Format& format, const Error& refusal);

}  // namespace keg::archive
