#pragma once

#include "formats/recognise.hpp"
#include "sets/file.hpp"

// A GGUF model in several files: "model-00001-of-00003.gguf" and so on.
namespace keg::sets {

/// The whole model, if `opened` is its first part and has a place. Otherwise `opened` itself.
formats::Opened with_other_parts(const File& file, formats::Opened opened, const ReadOptions& options);

}  // namespace keg::sets
