#include "codec/chunk.hpp"

#include <algorithm>

#include "codec/zstd.hpp"

namespace keg::codec {

std::string_view name(Id id) {
  switch (id) {
    case Id::kRaw:
      return "raw";
    case Id::kZstd:
      return "zstd";
    case Id::kSame:
      return "same";
    default:
      return {};
  }
}

Encoded encode(std::span<const std::byte> chunk, DType /*dtype*/, Compression compression,
               std::span<const std::byte> base, std::span<std::byte> out) {
  if (!base.empty() && std::ranges::equal(chunk, base)) return {Id::kSame, 0};
  if (compression != Compression::kNone && !chunk.empty()) {
    if (const auto size = zstd_encode(chunk, 3, out.first(chunk.size() - 1))) return {Id::kZstd, *size};
  }
  std::ranges::copy(chunk, out.begin());
  return {Id::kRaw, chunk.size()};
}

bool decode(Id id, std::span<const std::byte> stored, DType /*dtype*/, std::span<std::byte> chunk) {
  switch (id) {
    case Id::kRaw:
      if (stored.size() != chunk.size()) return false;
      std::ranges::copy(stored, chunk.begin());
      return true;
    case Id::kZstd:
      return zstd_decode(stored, chunk);
    case Id::kSame:
      return stored.empty();
    default:
      return false;
  }
}

}  // namespace keg::codec
