#pragma once

#include "formats/torch/dcp_metadata.hpp"
#include "tensorkeg/value.hpp"

// The pieces in a .distcp file. Errors name that file and the item.
namespace keg::formats::torch {

/// A shape or an offset in our elements, of which torch's f4 has two.
Shape in_our_elements(const ScalarType& type, Shape numbers, bool is_offset = false);

/// A piece of a dense tensor, as a lazy tensor. Nothing of the file is read until the tensor is.
Tensor lazy_dcp_piece(const io::ReaderPtr& file, const DcpItem& item, const DcpPiece& piece,
                      const Limits& limits);

/// A dense tensor that has no elements, and so no pieces.
Tensor empty_dcp_tensor(const io::ReaderPtr& metadata, const DcpItem& item);

/// Decodes the one piece of any other item. Its tensors are lazy. What it inflates to and the strings that it
/// holds are taken off `limits.max_header_bytes`, so that the limit holds for all items together.
Value read_dcp_value(const io::ReaderPtr& file, const DcpItem& item, Limits& limits);

}  // namespace keg::formats::torch
