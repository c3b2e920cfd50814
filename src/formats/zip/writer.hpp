#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/format.hpp"

namespace keg::formats::zip {

inline constexpr std::size_t kLongestName = 0xffff;

/// An entry to write: `bytes`, and then the tensor's data.
struct Member {
  std::string name;
  std::string bytes;
  std::optional<Tensor> tensor{};
};

/// Writes a zip whose entries are stored, each starting at a multiple of 64. Without `checksums`, every CRC
/// is 0, which only torch accepts.
void write_stored(const std::vector<Member>& members, bool checksums, const WriteOptions& options,
                  const OpenTarget& target);

/// Writes a zip whose entries are deflated.
void write_deflated(const std::vector<Member>& members, const WriteOptions& options,
                    const OpenTarget& target);

}  // namespace keg::formats::zip
