#include "codec/plan.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

namespace keg::codec {
namespace {

constexpr std::size_t kSamples = 1024;
// A plane shorter than this cannot pay for a table.
constexpr std::size_t kMinCount = 24;
// Tiers are not tried on more symbols than this: some of their bits must be noise, or all of them.
constexpr int kMaxSymbols = 48;

// Costs are in 64ths of a bit for each sampled byte. The extra few stand for the time that a pass takes.
constexpr std::uint32_t kBit = 64;
constexpr std::uint32_t kTierCost[kMaxTierBits + 1] = {0, kBit + 2, 2 * kBit + 2, 3 * kBit + 3, 4 * kBit + 5};
constexpr std::uint32_t kNoiseCost = kBit + 1;

using Histogram = std::array<std::uint16_t, 256>;

// 128 random bytes hold 101 different ones, give or take 4. With 7 random bits they hold 81: such a plane is
// worth planning only if it is long.
bool looks_random(const Byte* plane, std::size_t count) {
  const Sample sample(count, 128);
  std::array<Byte, 256> seen{};
  for (std::size_t i = 0; i < sample.size(); ++i) seen[plane[sample[i]]] = 1;
  Byte distinct = 0;
  for (const Byte one : seen) distinct += one;
  return distinct >= (count < kSamples ? 72 : 92);
}

// The cheapest tiers for one histogram, found by dynamic programming over its symbols, commonest first.
class Ladder {
 public:
  Ladder(const Histogram& histogram, std::size_t samples, std::size_t count) {
    std::uint32_t left = list_symbols(histogram, samples, 1);
    if (size_ > kMaxSymbols) left = list_symbols(histogram, samples, 3);
    if (!usable()) return;
    std::sort(ranked_, ranked_ + size_, std::greater());

    const std::uint32_t table_byte = 8 * kBit * samples / count;
    std::uint32_t costs[kMaxSymbols + (1 << kMaxTierBits)];
    std::fill_n(costs + size_, 1 << kMaxTierBits, left * 8 * kBit);
    int rank = size_ - 1;
    // The last symbol is free if it proves to be the only one left. If not, one bit tells it from the rest.
    if (left == 0 && ranked_[rank] >> 8 > 2) {
      left = ranked_[rank] >> 8;
      bits_[rank] = 1;
      costs[rank--] = 0;
    }
    for (; rank >= 0; --rank) {
      left += ranked_[rank] >> 8;
      std::uint32_t best = left * 8 * kBit << 3;
      for (int bits = 1; bits <= kMaxTierBits; ++bits) {
        const int symbols = (1 << bits) - 1;
        const std::uint32_t cost =
            left * kTierCost[bits] + (symbols + 3) * table_byte + costs[rank + symbols];
        best = std::min(best, cost << 3 | bits);
      }
      costs[rank] = best >> 3;
      bits_[rank] = best & 7;
    }
    cost_ = costs[0];
  }

  [[nodiscard]] bool usable() const { return size_ > 0 && size_ <= kMaxSymbols; }
  [[nodiscard]] std::uint32_t cost() const { return cost_; }

  // Codes left over go to symbols too rare to be ranked: those just below the commonest are the likeliest.
  [[nodiscard]] Plan plan(Byte noise) const {
    Plan plan{.noise = noise, .tier_count = 0, .tiers = {}};
    Byte spare = ranked_[0] & 0xff;
    for (int rank = 0; rank < size_ && bits_[rank] != 0 && plan.tier_count < kMaxTiers;) {
      Tier& tier = plan.tiers[plan.tier_count++];
      tier.bits = bits_[rank];
      for (int code = 1; code < 1 << tier.bits; ++code, ++rank) {
        if (rank >= size_) {
          while (is_ranked(--spare)) continue;
        }
        tier.symbols[code] = rank < size_ ? ranked_[rank] & 0xff : spare;
      }
    }
    return plan;
  }

 private:
  // Lists the symbols seen at least `least` times. Returns how many samples the others make up.
  std::uint32_t list_symbols(const Histogram& histogram, std::uint32_t samples, std::uint32_t least) {
    int size = 0;
    for (std::uint32_t symbol = 0; symbol < 256; ++symbol) {
      ranked_[size] = std::uint32_t{histogram[symbol]} << 8 | symbol;
      size += histogram[symbol] >= least ? 1 : 0;
    }
    size_ = size;
    for (int rank = 0; rank < size; ++rank) samples -= ranked_[rank] >> 8;
    return samples;
  }

  [[nodiscard]] bool is_ranked(Byte symbol) const {
    return std::any_of(ranked_, ranked_ + size_,
                       [symbol](std::uint32_t key) { return (key & 0xff) == symbol; });
  }

  std::uint32_t ranked_[256];  // Each is a count above a symbol's 8 bits.
  Byte bits_[kMaxSymbols];     // Of the tier that starts at each rank, or 0 to store the bytes as they are.
  int size_ = 0;
  std::uint32_t cost_ = 0;
};

// If `bit` is set about half the time, clears it in every symbol and returns true. The loop is shaped, and
// kept to 16 bits, so that compilers vectorise it.
bool fold_if_balanced(Histogram& histogram, std::size_t samples, std::uint16_t bit) {
  std::uint16_t wide[256 + 128] = {};
  std::copy(histogram.begin(), histogram.end(), wide);
  Histogram folded;
  std::uint16_t clear = 0;
  for (std::uint16_t symbol = 0; symbol < 256; ++symbol) {
    const std::uint16_t keep = static_cast<std::uint16_t>(symbol & bit) == 0 ? 0xffff : 0;
    clear += wide[symbol] & keep;
    folded[symbol] = (wide[symbol] + (wide + bit)[symbol]) & keep;
  }
  if (3 * std::size_t{clear} < samples || 3 * std::size_t{clear} > 2 * samples) return false;
  histogram = folded;
  return true;
}

}  // namespace

Plan plan_plane(const Byte* plane, std::size_t count) {
  Plan best;
  if (count < kMinCount || looks_random(plane, count)) return best;

  const Sample sample(count, kSamples);
  Histogram histogram{};
  for (std::size_t i = 0; i < sample.size(); ++i) ++histogram[plane[sample[i]]];

  // Saving less than a quarter of a bit is not worth the time.
  std::uint32_t best_cost = sample.size() * (8 * kBit - kBit / 4);
  std::uint32_t noise_cost = 0;
  Byte noise = 0;
  // Noise is looked for in the sign first, then from the lowest bit of the mantissa upward.
  for (const int bit : {0, 0x80, 0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40}) {
    if (bit != 0) {
      if (!fold_if_balanced(histogram, sample.size(), bit)) continue;
      noise |= bit;
      noise_cost += sample.size() * kNoiseCost;
    }
    const Ladder ladder(histogram, sample.size(), count);
    if (!ladder.usable()) continue;
    const bool better = noise_cost + ladder.cost() < best_cost;
    if (better) {
      best_cost = noise_cost + ladder.cost();
      best = ladder.plan(noise);
    }
    // So few bits of code have little noise left in them, unless the last bit was noise.
    if (ladder.cost() < sample.size() * kBit * 7 / 2 && (bit == 0 || !better)) break;
  }
  return best;
}

}  // namespace keg::codec
