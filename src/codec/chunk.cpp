#include "codec/chunk.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "codec/floats.hpp"
#include "codec/zstd.hpp"

namespace keg::codec {
namespace {

using Bytes = std::span<const std::byte>;

// Below these sizes a codec's headers eat what it could save.
constexpr std::size_t kMinFloatBytes = 32;
constexpr std::size_t kMinZstdBytes = 256;
constexpr std::size_t kSampleBytes = 8192;
constexpr int kFastLevel = 1;
constexpr int kDefaultLevel = 3;

bool is_float(DType dtype) {
  return dtype.family() == DType::Family::kFloat || dtype.family() == DType::Family::kComplex;
}

Layout layout_of(DType dtype, std::size_t size) {
  const std::size_t width = dtype.family() == DType::Family::kQuantised ? 1 : dtype.alignment();
  if (width > kMaxValueBytes || size % width != 0) return {};
  return {static_cast<int>(width), dtype == DType::kBF16 || dtype == DType::kF32 || dtype == DType::kC64};
}

// Tries codecs in turn, and keeps the smallest result in `out`.
class Contest {
 public:
  Contest(Bytes chunk, DType dtype, std::span<std::byte> out)
      : chunk_(chunk),
        dtype_(dtype),
        layout_(layout_of(dtype, chunk.size())),
        out_(out),
        best_{Id::kRaw, chunk.size()} {}

  void try_floats(Bytes base) {
    if (chunk_.size() < kMinFloatBytes) return;
    keep(base.empty() ? Id::kFloat : Id::kXor, float_encode(chosen_kernels(), chunk_, base, layout_, room()));
  }

  void try_zstd(int level) { keep(Id::kZstd, zstd_encode(chunk_, level, room())); }

  // Coding the chunk without its base takes as long again. It has little to win against a small delta, and
  // for floats a sample tells whether it can.
  [[nodiscard]] bool may_beat_delta() const {
    if (best_.size <= chunk_.size() / 16) return false;
    if (!is_float(dtype_) || !worth_sampling()) return true;
    const std::size_t goal = std::max(scaled_best() * 11 / 10, kSampleBytes / 4);
    return float_encode(chosen_kernels(), sample(), {}, layout_, spare().first(goal)).has_value();
  }

  // zstd is ten times slower than the float codec, so a sample must show that it saves a tenth more. Floats
  // are not even sampled unless they shrank so far that they must be a mask or a pattern.
  [[nodiscard]] bool zstd_looks_better() const {
    if (best_.size < kMinZstdBytes || (is_float(dtype_) && best_.size > chunk_.size() / 4)) return false;
    if (!worth_sampling()) return true;
    const auto size = zstd_encode(sample(), kFastLevel, spare());
    return size && *size < scaled_best() * 9 / 10;
  }

  Encoded finish() {
    if (best_.id == Id::kRaw) std::memcpy(out_.data(), chunk_.data(), chunk_.size());
    return best_;
  }

 private:
  static std::span<std::byte> spare() {
    thread_local const auto bytes = std::make_unique_for_overwrite<std::array<std::byte, kChunkBytes>>();
    return *bytes;
  }

  [[nodiscard]] bool worth_sampling() const { return chunk_.size() > 2 * kSampleBytes; }
  [[nodiscard]] Bytes sample() const {
    return chunk_.subspan((chunk_.size() - kSampleBytes) / 2 / kMaxValueBytes * kMaxValueBytes, kSampleBytes);
  }
  // What the best codec so far would make of the sample.
  [[nodiscard]] std::size_t scaled_best() const { return best_.size * kSampleBytes / chunk_.size(); }

  // Where the next codec writes. It has to beat the best so far to fit.
  [[nodiscard]] std::span<std::byte> room() const {
    return (best_.id == Id::kRaw ? out_ : spare()).first(best_.size - 1);
  }

  void keep(Id id, std::optional<std::size_t> size) {
    if (!size) return;
    if (best_.id != Id::kRaw) std::memcpy(out_.data(), spare().data(), *size);
    best_ = {id, *size};
  }

  Bytes chunk_;
  DType dtype_;
  Layout layout_;
  std::span<std::byte> out_;
  Encoded best_;
};

}  // namespace

std::string_view name(Id id) {
  switch (id) {
    case Id::kRaw:
      return "raw";
    case Id::kZstd:
      return "zstd";
    case Id::kFloat:
      return "float";
    case Id::kSame:
      return "same";
    case Id::kXor:
      return "xor";
    default:
      return {};
  }
}

Encoded encode(Bytes chunk, DType dtype, Compression compression, Bytes base, std::span<std::byte> out) {
  if (chunk.empty()) return {Id::kRaw, 0};
  Contest contest(chunk, dtype, out);
  if (!base.empty()) {
    if (std::memcmp(chunk.data(), base.data(), chunk.size()) == 0) return {Id::kSame, 0};
    contest.try_floats(base);
    if (!contest.may_beat_delta()) return contest.finish();
  }
  if (compression == Compression::kZstd) {
    contest.try_zstd(kDefaultLevel);
  } else if (compression == Compression::kAuto || !base.empty()) {
    contest.try_floats({});
    if (contest.zstd_looks_better()) contest.try_zstd(kFastLevel);
  }
  return contest.finish();
}

bool decode(Id id, Bytes stored, DType /*dtype*/, std::span<std::byte> chunk) {
  switch (id) {
    case Id::kRaw:
      if (stored.size() != chunk.size()) return false;
      std::copy(stored.begin(), stored.end(), chunk.begin());
      return true;
    case Id::kZstd:
      return zstd_decode(stored, chunk);
    case Id::kFloat:
    case Id::kXor:
      return float_decode(chosen_kernels(), stored, id == Id::kXor, chunk);
    case Id::kSame:
      return stored.empty();
    default:
      return false;
  }
}

}  // namespace keg::codec
