#pragma once

#include "formats/format.hpp"

// llama.cpp's model files: see docs/formats/gguf.md.
namespace keg::formats::gguf {

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target);

extern const Format kFormat;

}  // namespace keg::formats::gguf
