#pragma once

#include "formats/zip/writer.hpp"

// Files with any contents, and sound framing and checksums around them.
namespace keg::test {

Bytes keg_file(std::span<const std::byte> index, std::span<const std::byte> data);
Bytes zip_of(const std::vector<formats::zip::Member>& members, bool deflated = false);

}  // namespace keg::test
