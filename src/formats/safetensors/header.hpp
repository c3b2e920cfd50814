#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/reader.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/value.hpp"

namespace keg::formats::safetensors {

struct Header {
  struct Item {
    std::string name;
    DType dtype{};
    Shape shape{};
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };
  std::vector<Item> items;
  Value metadata;
};

/// Checks that each item's offsets go with its dtype and shape.
Header parse_header(std::string_view json, const io::Reader& reader, const Limits& limits);

}  // namespace keg::formats::safetensors
