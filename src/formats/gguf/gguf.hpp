#pragma once

#include "formats/format.hpp"

// llama.cpp's model files: see docs/formats/gguf.md.
namespace keg::formats::gguf {

/// Metadata that the reader adds and the writer takes out, so that a file is written back as it was. The
/// first says that it holds what llama.cpp refuses, and the second that its header is padded though no tensor
/// follows.
inline constexpr std::string_view kLenientKey = "tensorkeg.gguf.lenient";
inline constexpr std::string_view kPaddedKey = "tensorkeg.gguf.padded";

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target);

extern const Format kFormat;

}  // namespace keg::formats::gguf
