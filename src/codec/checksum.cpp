#include "codec/checksum.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "codec/isal.hpp"

namespace keg::codec {
namespace {

// Polynomials over GF(2) in reflected form: the top bit is the constant term.
constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b, std::uint32_t modulus) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & (0 - (a >> 31));
    b = (b >> 1) ^ (modulus & (0 - (b & 1)));
  }
  return product;
}

// Appending n bytes multiplies a part's share by x^(8n).
template <std::uint32_t kModulus>
std::uint32_t share(std::uint32_t part, std::uint64_t following) {
  static constexpr auto kSquares = [] {
    std::array<std::uint32_t, 64> squares{std::uint32_t{1} << (31 - 8)};
    for (std::size_t i = 1; i < squares.size(); ++i) {
      squares[i] = multiply(squares[i - 1], squares[i - 1], kModulus);
    }
    return squares;
  }();
  for (std::size_t bit = 0; following != 0; ++bit, following >>= 1) {
    if ((following & 1) != 0) part = multiply(kSquares[bit], part, kModulus);
  }
  return part;
}

unsigned char* as_isal(std::span<const std::byte> bytes) {
  return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
}

}  // namespace

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t before) {
  std::uint32_t state = ~before;
  while (!bytes.empty()) {
    const std::size_t size = std::min<std::size_t>(bytes.size(), 1 << 30);  // ISA-L takes an int
    state = crc32_iscsi(as_isal(bytes), static_cast<int>(size), state);
    bytes = bytes.subspan(size);
  }
  after_isal();
  return ~state;
}

std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t before) {
  if (bytes.empty()) return before;
  const std::uint32_t sum = crc32_gzip_refl(before, as_isal(bytes), bytes.size());
  after_isal();
  return sum;
}

std::uint32_t crc32c_share(std::uint32_t part, std::uint64_t following) {
  return share<0x82f63b78>(part, following);
}

std::uint32_t crc32_share(std::uint32_t part, std::uint64_t following) {
  return share<0xedb88320>(part, following);
}

}  // namespace keg::codec
