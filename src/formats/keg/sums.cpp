#include "formats/keg/sums.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#include "codec/kernels/kernels.hpp"
#include "core/once.hpp"
#include "tensorkeg/serial/crc32c.hpp"
#endif

namespace keg::formats::native {

#ifdef __x86_64__
namespace {

#define KEG_FOLDING gnu::target("avx512f,vpclmulqdq,sse4.2")

constexpr std::size_t kFoldedAtOnce = 256;

// What carries the earlier and the later half of 16 bytes forward by `kBytes`. A product gains 33 bits.
template <std::size_t kBytes>
constexpr std::int64_t kEarlier = serial::crc_shifted(1U << 31, 8 * kBytes + 64 - 33);
template <std::size_t kBytes>
constexpr std::int64_t kLater = serial::crc_shifted(1U << 31, 8 * kBytes - 33);

[[KEG_FOLDING]] inline __m512i fold_by(__m512i factors, __m512i carried, __m512i next) {
  constexpr int kXorOfAll = 0x96;
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(carried, factors, 0x00),
                                   _mm512_clmulepi64_epi128(carried, factors, 0x11), next, kXorOfAll);
}

template <std::size_t kBytes>
[[KEG_FOLDING]] inline __m512i fold(__m512i carried, __m512i next) {
  constexpr std::int64_t kLow = kEarlier<kBytes>;
  constexpr std::int64_t kHigh = kLater<kBytes>;
  return fold_by(_mm512_set_epi64(kHigh, kLow, kHigh, kLow, kHigh, kLow, kHigh, kLow), carried, next);
}

[[KEG_FOLDING]] inline __m512i copy_line(std::byte* to, const std::byte* from, std::size_t at) {
  const __m512i line = _mm512_loadu_si512(from + at);
  _mm512_storeu_si512(to + at, line);
  return line;
}

// For at least kFoldedAtOnce bytes.
[[KEG_FOLDING]] std::uint32_t copy_by_folding(std::byte* to, std::span<const std::byte> bytes) {
  const std::byte* const from = bytes.data();
  const std::size_t size = bytes.size() / 64 * 64;
  __m512i a = copy_line(to, from, 0) ^ _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, UINT32_MAX);
  __m512i b = copy_line(to, from, 64);
  __m512i c = copy_line(to, from, 128);
  __m512i d = copy_line(to, from, 192);
  std::size_t at = kFoldedAtOnce;
  for (; at + kFoldedAtOnce <= size; at += kFoldedAtOnce) {
    a = fold<kFoldedAtOnce>(a, copy_line(to, from, at));
    b = fold<kFoldedAtOnce>(b, copy_line(to, from, at + 64));
    c = fold<kFoldedAtOnce>(c, copy_line(to, from, at + 128));
    d = fold<kFoldedAtOnce>(d, copy_line(to, from, at + 192));
  }
  a = fold<64>(fold<128>(a, c), fold<128>(b, d));
  for (; at < size; at += 64) a = fold<64>(a, copy_line(to, from, at));

  // Three quarters of the line are carried to its last, and the instruction for CRCs reduces that.
  a = fold_by(
      _mm512_set_epi64(0, 0, kLater<16>, kEarlier<16>, kLater<32>, kEarlier<32>, kLater<48>, kEarlier<48>), a,
      _mm512_maskz_mov_epi64(0xc0, a));
  const __m256i half =
      _mm512_maskz_extracti64x4_epi64(0xf, a, 0) ^ _mm512_maskz_extracti64x4_epi64(0xf, a, 1);
  const __m128i last = _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
  const auto crc = ~static_cast<std::uint32_t>(_mm_crc32_u64(_mm_crc32_u64(0, last[0]), last[1]));
  if (size == bytes.size()) return crc;
  // The last line overlaps those before it.
  copy_line(to, from, bytes.size() - 64);
  return short_crc(bytes.subspan(size), crc);
}

#undef KEG_FOLDING

bool can_fold() {
  return once([] {
    return __builtin_cpu_supports("vpclmulqdq") && &codec::chosen_kernels() == &codec::kAvx512Kernels;
  });
}

}  // namespace
#endif

std::uint32_t long_copy_and_sum(std::byte* to, std::span<const std::byte> from) {
#ifdef __x86_64__
  if (from.size() >= kFoldedAtOnce && can_fold()) return copy_by_folding(to, from);
#endif
  std::memmove(to, from.data(), from.size());
  return codec::crc32c({to, from.size()});
}

}  // namespace keg::formats::native
