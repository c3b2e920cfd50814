// Gives every kernel that this CPU runs the same chunks, good and damaged, and checks that they agree. It
// needs no library, so that it can be cross-compiled. Its argument, if any, names a kernel that must be
// there.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <string_view>

#include "codec/changes.hpp"
#include "codec/floats.hpp"
#include "samples.hpp"

namespace keg::test {
namespace {

using Buffer = std::vector<std::byte>;
using codec::Kernels;
using codec::Layout;

// Of all that the encoder writes below. It changes when the encoder's choices do, but never with the CPU.
constexpr std::uint64_t kDigest = 0x2edd84b6f2fb7062;
// Of all that the casts give, which never changes.
constexpr std::uint64_t kCastDigest = 0x5df9040b896f9356;

enum class Kind { kWeights, kRandom, kConstant, kOutliers, kWide, kHalfZero, kPruned, kSparse, kCount };

std::uint64_t draw(Kind kind, FloatFormat format, Random& random) {
  const std::uint64_t value = weight(random, format);
  const std::uint64_t sign = std::uint64_t{1} << (8 * format.bytes - 1);
  switch (kind) {
    case Kind::kRandom:
      return random.next();
    case Kind::kConstant:
      return 0x3f80a5c3123f807f;
    case Kind::kOutliers:
      return random.below(900) == 0 ? random.next() : 0x0102030405060708;
    case Kind::kWide:
      return random.below(23) * 0x0b0b0b0b0b0b0b0b;
    case Kind::kHalfZero:
      return random.below(2) * value;
    case Kind::kPruned:
      return random.below(3) == 0 ? value : value & sign;
    case Kind::kSparse:
      return random.below(150) == 0 ? value : 0;
    default:
      return value;
  }
}

class Comparison {
 public:
  void run(Kind kind, FloatFormat format, std::size_t count, bool is_delta) {
    const Layout layout{format.bytes, 8 * format.bytes - format.mantissa_bits == 9};
    Buffer chunk = values(count, format.bytes, [&](auto) { return draw(kind, format, random_); });
    const Buffer base = values(is_delta ? count : 0, format.bytes, [&](auto) { return random_.next(); });
    for (std::size_t i = 0; i < base.size(); ++i) chunk[i] ^= base[i];
    const auto check = [&](bool ok, const Kernels* kernels, const char* what) {
      if (ok) return;
      std::printf("%s %s: kind %d, width %d, %zu values, delta %d\n", kernels->name, what,
                  static_cast<int>(kind), layout.width, count, is_delta ? 1 : 0);
      ++failures_;
    };

    const Buffer stored = encode(codec::kScalarKernels, chunk, base, layout);
    for (const std::byte byte : stored) digest_ = (digest_ ^ static_cast<unsigned>(byte)) * 0x100000001b3;
    for (const Kernels* kernels : codec::usable_kernels()) {
      check(encode(*kernels, chunk, base, layout) == stored, kernels, "writes other bytes");
      check(decode(*kernels, stored, base, chunk.size()) == chunk, kernels, "reads other bytes");
      Buffer short_out(stored.size() - 1);
      check(!codec::float_encode(*kernels, chunk, base, layout, short_out), kernels, "fits in too little");
    }
    for (int round = 0; round < (count < 2000 ? 12 : 2); ++round) {
      const Buffer damaged = damage(stored);
      const auto expected = decode(codec::kScalarKernels, damaged, base, chunk.size());
      for (const Kernels* kernels : codec::usable_kernels().subspan(1)) {
        check(decode(*kernels, damaged, base, chunk.size()) == expected, kernels, "differs on damage");
      }
    }
  }

  void run_changes(FloatFormat format, std::size_t count, std::size_t one_in, bool overwrites) {
    std::vector<std::uint64_t> old(count);
    const Buffer base =
        values(count, format.bytes, [&](std::size_t i) { return old[i] = weight(random_, format); });
    const Buffer chunk = values(count, format.bytes, [&](std::size_t i) {
      return random_.below(500) == 0 ? random_.next() : updated(random_, old[i], format, one_in);
    });
    const auto encode = [&](const Kernels& kernels) {
      Buffer out(4 * chunk.size() + 600);
      const auto size = overwrites ? codec::overwrite_encode(kernels, chunk, base, {format.bytes}, out)
                                   : codec::steps_encode(kernels, chunk, base, format.bytes,
                                                         8 * format.bytes - 1 - format.mantissa_bits, out);
      return Buffer(out.data(), out.data() + size.value_or(0));
    };
    const auto decode = [&](const Kernels& kernels, const Buffer& stored) {
      Buffer back = base;
      return (overwrites ? codec::overwrite_decode(kernels, stored, back)
                         : codec::steps_decode(kernels, stored, back))
                 ? back
                 : Buffer();
    };
    const Buffer stored = encode(codec::kScalarKernels);
    if (stored.empty() && overwrites) return;
    for (const std::byte byte : stored) digest_ = (digest_ ^ static_cast<unsigned>(byte)) * 0x100000001b3;
    std::vector<Buffer> damaged(count < 2000 ? 12 : 2);
    for (Buffer& one : damaged) one = damage(stored);
    for (const Kernels* kernels : codec::usable_kernels()) {
      bool agrees = encode(*kernels) == stored && decode(*kernels, stored) == chunk;
      for (const Buffer& one : damaged)
        agrees = agrees && decode(*kernels, one) == decode(codec::kScalarKernels, one);
      if (!agrees)
        std::printf("%s differs on changes: width %d, %zu values\n", kernels->name, format.bytes, count);
      failures_ += agrees ? 0 : 1;
    }
  }

  [[nodiscard]] bool passed() const {
    if (digest_ != kDigest) std::printf("the digest is %#llx\n", static_cast<unsigned long long>(digest_));
    return failures_ == 0 && digest_ == kDigest;
  }

 private:
  // Buffers are no larger than their contents, so that a sanitizer sees any overrun.
  static Buffer encode(const Kernels& kernels, const Buffer& chunk, const Buffer& base, Layout layout) {
    Buffer out(2 * chunk.size() + 64);
    return {out.data(), out.data() + codec::float_encode(kernels, chunk, base, layout, out).value()};
  }

  static std::optional<Buffer> decode(const Kernels& kernels, const Buffer& stored, const Buffer& base,
                                      std::size_t size) {
    Buffer chunk = base.empty() ? Buffer(size, std::byte{0xee}) : base;
    if (!codec::float_decode(kernels, stored, !base.empty(), chunk)) return {};
    return chunk;
  }

  Buffer damage(const Buffer& stored) {
    const std::size_t size = random_.below(8) == 0 ? 1 + random_.below(stored.size()) : stored.size();
    Buffer damaged(stored.data(), stored.data() + size);
    // Most of the fields that steer the decoder lie near an end.
    const std::size_t offset = random_.below(random_.below(2) == 0 ? size : std::min<std::size_t>(size, 24));
    std::byte& byte = damaged[random_.below(2) == 0 ? offset : size - 1 - offset];
    byte ^= static_cast<std::byte>(random_.below(2) == 0 ? 1 << random_.below(8) : random_.next());
    return damaged;
  }

  Random random_{1};
  std::uint64_t digest_ = 0xcbf29ce484222325;
  int failures_ = 0;
};

// Equal bits, or both NaN: which NaN a product gives is the CPU's choice.
bool same_floats(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(a, b, [](float x, float y) {
    return std::bit_cast<std::uint32_t>(x) == std::bit_cast<std::uint32_t>(y) ||
           (std::isnan(x) && std::isnan(y));
  });
}

bool casts_agree() {
  constexpr std::size_t kCount = 256 * codec::CastKernels::kGroup;
  Random random{2};
  std::vector<codec::Byte> input(4 * kCount + 1);
  for (codec::Byte& byte : input) byte = random.next();
  bool agree = true;
  std::uint64_t digest = 0;
  for (int number = 0; number < 128; ++number) {
    const auto id = static_cast<DType::Id>(number);
    const auto results = [&](const Kernels& kernels) {
      std::vector<float> wide(kCount);
      std::vector<codec::Byte> narrow(2 * kCount + 1);
      if (const auto widen = kernels.casts.widen(id))
        widen(&input[1], kCount, reinterpret_cast<codec::Byte*>(wide.data()));
      if (const auto round = kernels.casts.narrow(id))
        narrow[0] = round(&input[1], kCount, &narrow[1]) ? 1 : 0;
      return std::pair(wide, narrow);
    };
    const auto [wide, narrow] = results(codec::kScalarKernels);
    for (const float value : wide)
      digest = digest * 31 + (std::isnan(value) ? 1 : std::bit_cast<std::uint32_t>(value));
    for (const codec::Byte byte : narrow) digest = digest * 31 + byte;
    for (const Kernels* kernels : codec::usable_kernels()) {
      const auto found = results(*kernels);
      if (same_floats(found.first, wide) && found.second == narrow) continue;
      std::printf("%s casts dtype %d differently\n", kernels->name, number);
      agree = false;
    }
  }
  if (digest != kCastDigest)
    std::printf("the digest of the casts is %#llx\n", static_cast<unsigned long long>(digest));
  return agree && digest == kCastDigest;
}

bool kernels_agree() {
  Comparison comparison;
  for (const FloatFormat format : {FloatFormat{1, 3}, {2, 7}, {2, 10}, {4, 23}, {8, 52}}) {
    for (int kind = 0; kind < static_cast<int>(Kind::kCount); ++kind) {
      // On either side of each vector's size.
      for (const std::size_t count : {1, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 200, 1001, 4096}) {
        comparison.run(static_cast<Kind>(kind), format, count, false);
        comparison.run(static_cast<Kind>(kind), format, count, true);
      }
      comparison.run(static_cast<Kind>(kind), format, 32768 + 77, format.mantissa_bits == 10);
    }
  }
  for (const FloatFormat format : {FloatFormat{1, 3}, {2, 7}, {2, 10}, {4, 23}}) {
    // On either side of a word and of a block.
    for (const std::size_t count : {1, 63, 64, 65, 1001, 4095, 4096, 4097, 20000}) {
      for (const std::size_t one_in : {1, 4, 30, 1000}) {
        comparison.run_changes(format, count, one_in, false);
        comparison.run_changes(format, count, one_in, true);
      }
    }
  }
  return comparison.passed();
}

}  // namespace
}  // namespace keg::test

int main(int argc, char** argv) {
  bool found = argc < 2;
  for (const keg::codec::Kernels* kernels : keg::codec::usable_kernels()) {
    std::printf("comparing %s\n", kernels->name);
    found = found || std::string_view(argv[1]) == kernels->name;
  }
  return found && keg::test::kernels_agree() && keg::test::casts_agree() ? 0 : 1;
}
