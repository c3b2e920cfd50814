#include "codec/plane.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "codec/plan.hpp"

namespace keg::codec {
namespace {

// In the byte that counts the tiers: what they leave is one byte, repeated.
constexpr std::size_t kConstantRest = 0x80;
constexpr std::size_t kHeaderBytes = 2;

bool is_constant(const Byte* bytes, std::size_t count) {
  return count > 1 && std::memcmp(bytes, bytes + 1, count - 1) == 0;
}

void put_bytes(Cursor<Byte>& out, const Byte* bytes, std::size_t size) {
  if (Byte* to = out.take(size)) std::memcpy(to, bytes, size);
}

void encode_with(const Kernels& kernels, const Plan& plan, const Byte* plane, std::size_t count,
                 Byte* scratch, Cursor<Byte>& out, Ahead ahead) {
  Byte* header = out.take(kHeaderBytes);
  Byte* noise = out.take(std::popcount(plan.noise) * bit_array_bytes(count));
  if (!out.ok()) return;
  if (plan.noise != 0) {
    kernels.take_bits(plane, count, plan.noise, noise, scratch);
    plane = scratch;
  }
  int tiers = 0;
  for (; tiers < plan.tier_count && count > 1 && !is_constant(plane, count); ++tiers) {
    const Tier& tier = plan.tiers[tiers];
    put(out, tier.bits, 1);
    put_bytes(out, tier.symbols + 1, (1 << tier.bits) - 1);
    Byte* arrays = out.take(tier.bits * bit_array_bytes(count));
    if (arrays == nullptr) return;
    count = kernels.encode_tier(plane, count, tier, arrays, scratch, tiers == 0 ? ahead : Ahead{});
    plane = scratch;
    put(out, count, 2);
  }
  const bool constant = is_constant(plane, count);
  header[0] = plan.noise;
  header[1] = tiers | (constant ? kConstantRest : 0);
  put_bytes(out, plane, constant ? 1 : count);
}

}  // namespace

void encode_plane(const Kernels& kernels, const Byte* plane, std::size_t count, PlaneBuffer& scratch,
                  Cursor<Byte>& out, Ahead ahead) {
  const Cursor<Byte> start = out;
  if (!is_constant(plane, count)) {
    const Plan plan = plan_plane(plane, count);
    encode_with(kernels, plan, plane, count, scratch.bytes, out, ahead);
    if (out.ok() && start.left() - out.left() <= kHeaderBytes + count) return;
    // The sample misled.
    out = start;
  }
  encode_with(kernels, Plan{}, plane, count, scratch.bytes, out, ahead);
}

const Byte* decode_plane(const Kernels& kernels, Cursor<const Byte>& in, std::size_t count,
                         PlaneBuffer& scratch, PlaneBuffer& plane, Ahead ahead) {
  const Byte noise = get(in, 1);
  const std::size_t shape = get(in, 1);
  if (noise == 0 && shape == 0) return in.take(count);
  const std::size_t tier_count = shape & ~kConstantRest;
  if (tier_count > kMaxTiers) return nullptr;
  const Byte* noise_arrays = in.take(std::popcount(noise) * bit_array_bytes(count));

  Tier tiers[kMaxTiers];
  const Byte* arrays[kMaxTiers];
  std::size_t counts[kMaxTiers + 1] = {count};
  for (std::size_t t = 0; t < tier_count; ++t) {
    const int bits = tiers[t].bits = get(in, 1);
    if (bits < 1 || bits > kMaxTierBits) return nullptr;
    const Byte* symbols = in.take((1 << bits) - 1);
    arrays[t] = in.take(bits * bit_array_bytes(counts[t]));
    counts[t + 1] = get(in, 2);
    if (!in.ok() || counts[t + 1] > counts[t]) return nullptr;
    std::memcpy(tiers[t].symbols + 1, symbols, (1 << bits) - 1);
  }
  const bool constant = (shape & kConstantRest) != 0;
  const Byte* rest = in.take(constant ? 1 : counts[tier_count]);
  if (rest == nullptr) return nullptr;

  // The last tier is decoded first, and the buffers alternate so that the first ends in `plane`.
  Byte* done = plane.bytes;
  Byte* next = scratch.bytes;
  if (tier_count % 2 != 0) std::swap(done, next);
  if (constant) {
    std::memset(done, *rest, counts[tier_count]);
  } else {
    std::memcpy(done, rest, counts[tier_count]);
  }
  for (std::size_t t = tier_count; t-- > 0; std::swap(done, next)) {
    const Ahead hint = t == 0 ? ahead : Ahead{};
    if (kernels.decode_tier(arrays[t], counts[t], tiers[t], done, next, hint) != counts[t + 1])
      return nullptr;
  }
  if (noise != 0) kernels.add_bits(noise_arrays, count, noise, done);
  return done;
}

}  // namespace keg::codec
