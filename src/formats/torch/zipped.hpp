#pragma once

#include "formats/format.hpp"

// The zip that both torch.save and libtorch write: a folder with data.pkl, and data/KEY for each storage.
namespace keg::formats::torch {

/// Our own entry, which torch passes over: a pickle of the metadata.
inline constexpr std::string_view kMetadataEntry = "tensorkeg_metadata.pkl";

enum class ZipKind {
  kOther,
  kPython,
  kScript,
  kEither,  ///< Too much of it is missing to tell.
};

ZipKind zip_kind(const io::Reader& reader, std::string_view head);

/// `finish`, if not null, may change the tree.
std::unique_ptr<Index> open_zipped(const io::ReaderPtr& reader, const Limits& limits,
                                   void (*finish)(Value& tree));

}  // namespace keg::formats::torch
