#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace keg::codec {

/// Castagnoli's CRC, as in iSCSI. `before` is the result for the bytes that come before these.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before = 0);
/// The CRC of zlib and zip.
std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t before = 0);

/// Compares checksums. A build for fuzzing accepts any, so that its inputs get past them.
constexpr bool agree([[maybe_unused]] std::uint32_t found, [[maybe_unused]] std::uint32_t expected) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return true;
#else
  return found == expected;
#endif
}

/// The share of a part in the CRC of a whole, in which `following` bytes come after it. The XOR of the shares
/// of all parts is the whole's CRC, so parts may be summed in any order.
std::uint32_t crc32c_share(std::uint32_t part, std::uint64_t following);
std::uint32_t crc32_share(std::uint32_t part, std::uint64_t following);

}  // namespace keg::codec
