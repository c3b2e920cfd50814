#include "codec/chunk.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "codec/changes.hpp"
#include "codec/checksum.hpp"
#include "codec/floats.hpp"
#include "codec/marks.hpp"
#include "codec/zstd.hpp"
#include "core/bytes.hpp"

namespace keg::codec {
namespace {

using Bytes = std::span<const std::byte>;

// Below these sizes a codec's headers eat what it could save.
constexpr std::size_t kMinFloatBytes = 32;
constexpr std::size_t kMinZstdBytes = 256;
constexpr std::size_t kSampleBytes = 8192;
constexpr std::size_t kCrcBytes = 4;
// Steps must save as much as their name takes in a file's list of features.
constexpr std::size_t kLeastGain = 6;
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

// 0 for a type whose values are not stored as steps.
int exponent_bits_of(DType dtype) {
  switch (dtype.id()) {
    case DType::kF8E3M4:
      return 3;
    case DType::kF8E4M3:
    case DType::kF8E4M3B11FNUZ:
    case DType::kF8E4M3FN:
    case DType::kF8E4M3FNUZ:
      return 4;
    case DType::kF16:
    case DType::kF8E5M2:
    case DType::kF8E5M2FNUZ:
      return 5;
    case DType::kBF16:
    case DType::kF32:
      return 8;
    default:
      return 0;
  }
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

  // The others are tried as if there were no steps, so that steps never make a chunk larger. That would take
  // as long again, and is left out if the steps are few and the XOR is sure to lose.
  void try_changes(Bytes base, Compression compression) {
    thread_local Room<std::byte> memory;
    const std::span<std::byte> steps(memory.get(chunk_.size()), chunk_.size());
    std::optional<std::size_t> size;
    std::size_t least_xor = 0;
    if (const int exponent_bits = exponent_bits_of(dtype_);
        exponent_bits != 0 && chunk_.size() >= kMinFloatBytes)
      size = steps_encode(chosen_kernels(), chunk_, base, layout_.width, exponent_bits, steps, &least_xor);
    if (!size || *size + kCrcBytes + kLeastGain >= std::min(least_xor, chunk_.size() / 48)) {
      try_floats(base);
      if (may_beat_delta()) try_alone(compression);
    }
    try_with_crc(Id::kSteps, [&](std::span<std::byte> out) {
      if (size && *size + kLeastGain > out.size()) size.reset();
      std::copy_n(steps.begin(), size.value_or(0), out.begin());
      return size;
    });
  }

  bool try_overwrite(Bytes base) {
    try_with_crc(Id::kOverwrite,
                 [&](auto out) { return overwrite_encode(chosen_kernels(), chunk_, base, layout_, out); });
    return best_.id == Id::kOverwrite;
  }

  void try_alone(Compression compression) {
    if (compression == Compression::kZstd) return try_zstd(kDefaultLevel);
    try_floats({});
    if (zstd_looks_better()) try_zstd(kFastLevel);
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

  template <class Encode>
  void try_with_crc(Id id, const Encode& encode) {
    if (best_.size <= kCrcBytes + 1) return;
    const std::span<std::byte> out = room();
    const std::optional<std::size_t> size = encode(out.subspan(kCrcBytes));
    if (!size) return;
    store_number(out.data(), crc32c(chunk_));
    keep(id, kCrcBytes + *size);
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
    case Id::kSteps:
      return "steps";
    case Id::kOverwrite:
      return "overwrite";
    default:
      return {};
  }
}

Encoded encode(Bytes chunk, DType dtype, Compression compression, Bytes base, std::span<std::byte> out,
               Deltas deltas) {
  if (chunk.empty()) return {Id::kRaw, 0};
  Contest contest(chunk, dtype, out);
  if (base.empty()) {
    if (compression != Compression::kNone) contest.try_alone(compression);
  } else if (std::memcmp(chunk.data(), base.data(), chunk.size()) == 0) {
    return {Id::kSame, 0};
  } else if (deltas == Deltas::kOverwrite) {
    if (!contest.try_overwrite(base)) contest.try_alone(compression);
  } else {
    contest.try_changes(base, compression);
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
    case Id::kSteps:
      return stored.size() > kCrcBytes && steps_decode(chosen_kernels(), stored.subspan(kCrcBytes), chunk);
    case Id::kOverwrite:
      return overwrite(stored, chunk, nullptr);
    default:
      return false;
  }
}

bool is_valid(Id id, Bytes stored, DType dtype, std::span<std::byte> scratch) {
  if (id != Id::kSteps) return decode(id, stored, dtype, scratch);
  return stored.size() > kCrcBytes &&
         steps_decode(chosen_kernels(), stored.subspan(kCrcBytes), scratch, true);
}

std::optional<std::uint32_t> result_crc(Id id, Bytes stored) {
  if ((id != Id::kSteps && id != Id::kOverwrite) || stored.size() < kCrcBytes) return {};
  return load_number<std::uint32_t>(stored.data());
}

bool overwrite(Bytes stored, std::span<std::byte> chunk, std::byte* touched) {
  return stored.size() > kCrcBytes &&
         overwrite_decode(chosen_kernels(), stored.subspan(kCrcBytes), chunk, touched);
}

}  // namespace keg::codec
