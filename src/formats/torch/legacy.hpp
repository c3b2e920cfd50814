#pragma once

#include "io/reader.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/value.hpp"

// What torch.save wrote before zip files. Neither form has checksums, and both are always little-endian.
namespace keg::formats::torch {

/// Up to release 1.5, and since then on request: five pickles, and then the storages.
bool is_legacy(std::string_view head);
Value read_legacy(const io::ReaderPtr& reader, const Limits& limits);

/// The first releases, and so some of torchvision's weights: a tar file.
bool is_tar(const io::Reader& reader, std::string_view head);
Value read_tar(const io::ReaderPtr& reader, const Limits& limits);

}  // namespace keg::formats::torch
