#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

// Data like that of real tensors. It is made with integers alone, so it is the same on every CPU.
namespace keg::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// SplitMix64.
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  std::size_t below(std::size_t bound) { return next() % bound; }

 private:
  std::uint64_t state_;
};

struct FloatFormat {
  int bytes;
  int mantissa_bits;
};

/// The bits of a float drawn from a bell curve around 0.
inline std::uint64_t weight(Random& random, FloatFormat format) {
  const std::uint64_t draw = random.next();
  int sum = -2 * 0xffff;
  for (int shift = 0; shift < 64; shift += 16) sum += static_cast<int>(draw >> shift & 0xffff);
  const int exponent_bits = 8 * format.bytes - 1 - format.mantissa_bits;
  const int exponent = (1 << (exponent_bits - 1)) + 4 - 17 + std::bit_width<unsigned>(sum < 0 ? -sum : sum);
  const std::uint64_t top = (sum < 0 ? 1 << exponent_bits : 0) | (exponent < 0 ? 0 : exponent);
  return top << format.mantissa_bits | random.next() >> (64 - format.mantissa_bits);
}

/// The bits of such a float after an update of one size, which changes a typical one once in `one_in` times.
inline std::uint64_t updated(Random& random, std::uint64_t bits, FloatFormat format, std::size_t one_in) {
  const int exponent_bits = 8 * format.bytes - 1 - format.mantissa_bits;
  const int below = (1 << (exponent_bits - 1)) + 4 -
                    static_cast<int>(bits >> format.mantissa_bits & ((1 << exponent_bits) - 1));
  const std::uint64_t units =
      ((random.below(64) << (below < 0 ? 0 : below % 16)) + random.below(64 * 4 * one_in)) /
      (64 * 4 * one_in);
  return random.below(2) == 0 ? bits + units : bits - units;
}

/// `count` values of `width` bytes, each the low bytes of `value(i)`.
template <class Make>
std::vector<std::byte> values(std::size_t count, int width, const Make& value) {
  std::vector<std::byte> bytes(count * width);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = value(i);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

}  // namespace keg::test
