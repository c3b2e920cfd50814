// Targets for the chunk codecs and their SIMD kernels.

#include <algorithm>
#include <optional>

#include "codec/changes.hpp"
#include "codec/chunk.hpp"
#include "codec/floats.hpp"
#include "codec/samples.hpp"
#include "core/bytes.hpp"
#include "fuzz/targets.hpp"

namespace keg::fuzz {
namespace {

constexpr struct {
  DType dtype;
  test::FloatFormat format;
} kTypes[] = {{DType::kF8E4M3FN, {1, 3}},
              {DType::kBF16, {2, 7}},
              {DType::kF16, {2, 10}},
              {DType::kF32, {4, 23}},
              {DType::kF64, {8, 52}}};

/// An input is a codec's number, a position in kTypes, a u16 count of values, and a stored chunk.
struct Case {
  static constexpr std::size_t kHeadBytes = 4;

  explicit Case(Data bytes) : id(static_cast<codec::Id>(bytes[0])), stored(bytes.subspan(kHeadBytes)) {
    const auto& type = kTypes[static_cast<std::size_t>(bytes[1]) % std::size(kTypes)];
    dtype = type.dtype;
    format = type.format;
    layout = {type.format.bytes, type.dtype == DType::kBF16 || type.dtype == DType::kF32};
    size = std::clamp<std::size_t>(load_number<std::uint16_t>(&bytes[2]) * layout.width, layout.width,
                                   codec::kChunkBytes);
    // The stored bytes serve as values to encode, too.
    values = stored.first(std::min(stored.size(), codec::kChunkBytes) / layout.width * layout.width);
  }

  [[nodiscard]] Data base_of(const Bytes& base) const { return codec::needs_base(id) ? Data(base) : Data(); }

  codec::Id id;
  Data stored;
  Data values;
  DType dtype;
  test::FloatFormat format;
  codec::Layout layout;
  std::size_t size;
};

// Like weights, since the step code goes by their exponents.
Bytes base_for(std::size_t size, test::FloatFormat format) {
  test::Random random(2);
  return test::values(size / format.bytes, format.bytes, [&](auto) { return test::weight(random, format); });
}

bool chunk(Data bytes) {
  if (bytes.size() < Case::kHeadBytes) return false;
  const Case input(bytes);
  if (!input.values.empty()) {
    Bytes back = base_for(input.values.size(), input.format);
    Bytes out(input.values.size());
    const auto [id, size] =
        codec::encode(input.values, input.dtype, Compression::kAuto, input.base_of(back), out,
                      input.id == codec::Id::kOverwrite ? Deltas::kOverwrite : Deltas::kSmallest);
    require(codec::decode(id, Bytes(out.begin(), out.begin() + size), input.dtype, back) &&
                std::ranges::equal(back, input.values),
            "a chunk decodes to what was encoded");
  }
  Bytes decoded = base_for(input.size, input.format);
  const bool decodes = codec::decode(input.id, input.stored, input.dtype, decoded);
  require(codec::is_valid(input.id, input.stored, input.dtype, decoded) == decodes,
          "whether a chunk is valid does not depend on its base");
  return decodes;
}

struct Results {
  std::optional<Bytes> decoded;
  Bytes encoded;

  friend bool operator==(const Results&, const Results&) = default;
};

Results results_of(const codec::Kernels& kernels, const Case& input) {
  const bool has_steps = input.id == codec::Id::kSteps && input.layout.width < 8;
  Bytes decoded = base_for(input.size, input.format);
  const bool decodes =
      has_steps ? codec::steps_decode(
                      kernels, input.stored.subspan(std::min<std::size_t>(4, input.stored.size())), decoded)
                : codec::float_decode(kernels, input.stored, codec::needs_base(input.id), decoded);
  Results results{decodes ? std::optional(decoded) : std::nullopt, Bytes(2 * input.values.size() + 64)};
  if (input.values.empty()) return results;
  const Bytes base = base_for(input.values.size(), input.format);
  const auto size =
      has_steps
          ? codec::steps_encode(kernels, input.values, base, input.layout.width, 5, results.encoded)
          : codec::float_encode(kernels, input.values, input.base_of(base), input.layout, results.encoded);
  results.encoded.resize(size.value_or(0));
  return results;
}

bool kernels(Data bytes) {
  if (bytes.size() < Case::kHeadBytes) return false;
  const Case input(bytes);
  const Results scalar = results_of(codec::kScalarKernels, input);
  for (const codec::Kernels* other : codec::usable_kernels().subspan(1))
    require(results_of(*other, input) == scalar, "each kernel gives what the scalar one does");
  return scalar.decoded.has_value();
}

std::vector<Bytes> chunk_seeds() {
  constexpr std::uint16_t kCount = 333;
  std::vector<Bytes> seeds;
  test::Random random(1);
  for (std::size_t type = 0; type < std::size(kTypes); ++type) {
    const auto [dtype, format] = kTypes[type];
    for (const int one_in : {1, 2, 50}) {
      const Bytes values = test::values(kCount, format.bytes, [&, format = format](auto) {
        return random.below(one_in) == 0 ? test::weight(random, format) : 0;
      });
      const auto add = [&](codec::Id id, Data stored) {
        Bytes& seed = seeds.emplace_back(Case::kHeadBytes + stored.size(), static_cast<std::byte>(id));
        seed[1] = static_cast<std::byte>(type);
        store_number(&seed[2], kCount);
        std::ranges::copy(stored, &seed[Case::kHeadBytes]);
      };
      add(codec::Id::kRaw, values);
      const Bytes base = base_for(values.size(), format);
      const Bytes updated = test::values(kCount, format.bytes, [&, format = format](std::size_t i) {
        std::uint64_t old = 0;
        std::memcpy(&old, &base[i * format.bytes], format.bytes);
        return test::updated(random, old, format, one_in);
      });
      for (const Deltas deltas : {Deltas::kSmallest, Deltas::kOverwrite}) {
        Bytes out(values.size());
        const auto [id, size] = codec::encode(updated, dtype, Compression::kAuto, base, out, deltas);
        add(id, Data(out).first(size));
      }
      for (const Compression compression : {Compression::kAuto, Compression::kZstd}) {
        Bytes out(values.size());
        const auto [id, size] = codec::encode(values, dtype, compression, {}, out);
        add(id, Data(out).first(size));
        if (id == codec::Id::kFloat) add(codec::Id::kXor, Data(out).first(size));
      }
    }
  }
  return seeds;
}

std::vector<Bytes> kernel_seeds() {
  std::vector<Bytes> seeds = chunk_seeds();
  std::erase_if(seeds, [](const Bytes& seed) {
    return Case(seed).id != codec::Id::kFloat && Case(seed).id != codec::Id::kXor &&
           Case(seed).id != codec::Id::kSteps;
  });
  return seeds;
}

}  // namespace

Targets codec_targets() { return {{"chunk", chunk, chunk_seeds}, {"kernels", kernels, kernel_seeds}}; }

}  // namespace keg::fuzz
