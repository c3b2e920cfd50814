#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/torch/dtypes.hpp"
#include "io/reader.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/path.hpp"

// The .metadata of a folder that torch.distributed.checkpoint wrote: a pickle that says where each piece is.
namespace keg::formats::torch {

/// One whole file of `torch.save`, inside a larger one. Its shapes are torch's own.
struct DcpPiece {
  Shape offset{};
  Shape shape{};
  std::size_t file = 0;  ///< Its place in `DcpMetadata::files`.
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  bool is_zstd = false;
};

struct DcpItem {
  std::string name;
  Path path;
  /// Null for anything but a dense tensor. It is then one piece, which alone says what it is.
  const ScalarType* type = nullptr;
  Shape shape{};
  /// Those with no elements are left out.
  std::vector<DcpPiece> pieces{};
};

struct DcpMetadata {
  /// In the order of the state that was saved.
  std::vector<DcpItem> items;
  /// As the pickle spells them.
  std::vector<std::string> files;
};

bool is_dcp_metadata(std::string_view head);

/// Throws kCorrupt, kTruncated, kUnsupported or kLimit.
DcpMetadata read_dcp_metadata(const io::Reader& reader, const Limits& limits);

}  // namespace keg::formats::torch
