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
    for (std::uint32_t symbol = 0; symbol < 256; ++symbol) {
      ranked_[size_] = std::uint32_t{histogram[symbol]} << 8 | symbol;
      size_ += histogram[symbol] != 0 ? 1 : 0;
    }
    if (size_ > kMaxSymbols) return;
    std::sort(ranked_, ranked_ + size_, std::greater());

    const std::uint32_t table_byte = 8 * kBit * samples / count;
    std::uint32_t costs[kMaxSymbols + (1 << kMaxTierBits)] = {};
    std::uint32_t left = ranked_[size_ - 1] >> 8;
    // The last symbol is free if it proves to be the only one left. If not, one bit tells it from the rest.
    bits_[size_ - 1] = left > 2 ? 1 : 0;
    costs[size_ - 1] = left > 2 ? 0 : left * 8 * kBit;
    for (int rank = size_ - 2; rank >= 0; --rank) {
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

  [[nodiscard]] bool usable() const { return size_ <= kMaxSymbols; }
  [[nodiscard]] std::uint32_t cost() const { return cost_; }

  // Codes left over go to symbols that the sample missed: those just below the commonest are the likeliest.
  [[nodiscard]] Plan plan(const Histogram& histogram, Byte noise) const {
    Plan plan{.noise = noise, .tier_count = 0, .tiers = {}};
    Byte spare = ranked_[0] & 0xff;
    for (int rank = 0; rank < size_ && bits_[rank] != 0 && plan.tier_count < kMaxTiers;) {
      Tier& tier = plan.tiers[plan.tier_count++];
      tier.bits = bits_[rank];
      for (int code = 1; code < 1 << tier.bits; ++code, ++rank) {
        if (rank >= size_) {
          while (histogram[--spare] != 0) continue;
        }
        tier.symbols[code] = rank < size_ ? ranked_[rank] & 0xff : spare;
      }
    }
    return plan;
  }

 private:
  std::uint32_t ranked_[256];  // Each is a count above a symbol's 8 bits.
  Byte bits_[kMaxSymbols];     // Of the tier that starts at each rank, or 0 to store the bytes as they are.
  int size_ = 0;
  std::uint32_t cost_ = 0;
};

// If `bit` is set about half the time, clears it in every symbol and returns true.
bool fold_if_balanced(Histogram& histogram, std::size_t samples, int bit) {
  std::uint16_t set = 0;
  for (int symbol = 0; symbol < 256; ++symbol) set += histogram[symbol] * ((symbol & bit) != 0 ? 1 : 0);
  if (3 * std::size_t{set} < samples || 3 * std::size_t{set} > 2 * samples) return false;
  for (int symbol = bit; symbol < 256; symbol = (symbol + 1) | bit) {
    histogram[symbol - bit] += histogram[symbol];
    histogram[symbol] = 0;
  }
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
    if (noise_cost + ladder.cost() < best_cost) {
      best_cost = noise_cost + ladder.cost();
      best = ladder.plan(histogram, noise);
    }
    // So few bits of code have little noise left in them.
    if (ladder.cost() < sample.size() * kBit * 7 / 2) break;
  }
  return best;
}

}  // namespace keg::codec
