#pragma once

#include "formats/recognise.hpp"
#include "sets/file.hpp"

// A folder that torch.distributed.checkpoint's own writer saved.
namespace keg::sets {

/// Going by its contents.
bool is_torch_metadata(const io::Reader& file);

/// The checkpoint that `metadata` describes, as one tree. Each file is opened, and the values that are not
/// tensors are read. A piece of a tensor is first looked at when it is read.
formats::Opened open_dcp(const File& metadata, const ReadOptions& options);

}  // namespace keg::sets
