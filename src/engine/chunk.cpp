#include "engine/chunk.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"
#include "tensorkeg/value.hpp"

namespace keg::engine {
namespace {

// A base that is a slice or a strided view of another delta is read by recursion.
constexpr int kMostNestedViews = 100;
thread_local int nested_views = 0;

// One chunk of one delta in a chain.
struct Link {
  const Blob* blob;
  std::uint64_t begin;

  [[nodiscard]] const Chunk& chunk() const { return blob->chunks[begin / kChunkBytes]; }
  [[nodiscard]] std::uint64_t size() const { return std::min(kChunkBytes, blob->size - begin); }

  [[nodiscard]] const Tensor& base() const {
    if (!blob->base->tensor) blob->fail(Code::kBase, blob->base->problem);
    const Tensor& tensor = *blob->base->tensor;
    if (!fits(begin, size(), tensor.byte_size())) {
      blob->fail(
          Code::kBase,
          fmt::format("wrong base: its {} tensor is smaller than the one that the delta was made against",
                      describe(tensor)));
    }
    return tensor;
  }

  // The same chunk of the base, if that is a change too.
  [[nodiscard]] std::optional<Link> below() const {
    const Tensor::Impl& lazy = Tensor::Impl::of(base());
    if (!lazy.blob || !lazy.blob->base || !base().is_dense() || lazy.offset != 0) return {};
    const Link link{lazy.blob.get(), begin};
    return codec::needs_base(link.chunk().codec) ? std::optional(link) : std::nullopt;
  }

  void check_base(const std::byte* bytes) const {
    const std::uint32_t found = codec::crc32c({bytes, size()});
    if (codec::agree(found, chunk().base_crc)) return;
    if (is_result(*blob, chunk(), {bytes, size()}))
      blob->fail(Code::kBase,
                 fmt::format("the delta has been applied already: from byte {} on, its base holds its result",
                             begin));
    blob->fail(Code::kBase,
               fmt::format("wrong or changed base: from byte {} on, it is neither what the delta was made "
                           "against nor its result, "
                           "so the delta wants another base (expected crc32c {:#010x}, found {:#010x})",
                           begin, chunk().base_crc, found));
  }

  // For the last link of a chain.
  void read_base(std::byte* out, bool only_check) const {
    const std::byte* bytes = is_plain_memory(base()) ? base().data() + begin : nullptr;
    if (bytes == out) return;
    if (bytes != nullptr && only_check) return check_base(bytes);
    if (nested_views == kMostNestedViews) {
      blob->fail(Code::kLimit,
                 fmt::format("more than {} of its bases are views of other deltas", kMostNestedViews));
    }
    const struct Nesting {
      Nesting() { ++nested_views; }
      ~Nesting() { --nested_views; }
    } nesting;
    read_range(base(), begin, {out, size()});
    check_base(out);
  }
};

}  // namespace

void fail_invalid(const Blob& blob, const Chunk& chunk) {
  blob.fail(Code::kCorrupt, fmt::format("damaged at offset {}: the bytes are not a valid {} chunk",
                                        chunk.offset, codec::name(chunk.codec)));
}

void decode_chunk(const Blob& blob, const Chunk& chunk, const std::byte* stored, std::span<std::byte> values,
                  bool only_check) {
  if (!(only_check ? codec::is_valid : codec::decode)(chunk.codec, {stored, chunk.size}, blob.dtype, values))
    fail_invalid(blob, chunk);
}

bool is_result(const Blob& blob, const Chunk& chunk, std::span<const std::byte> values) {
  const Bytes stored = blob.reader->read(chunk.offset, chunk.size);
  blob.check(chunk, stored.data());
  if (const auto crc = codec::result_crc(chunk.codec, stored)) return *crc == codec::crc32c(values);
  // An XOR undoes itself: applied to its result, it gives the base.
  Bytes undone(values.begin(), values.end());
  decode_chunk(blob, chunk, stored.data(), undone);
  return codec::crc32c(undone) == chunk.base_crc;
}

void fetch_base(const Blob& blob, std::uint64_t begin, std::span<std::byte> out, bool only_check) {
  if (only_check && !blob.base->was_given) return;
  std::vector<Link> chain{{&blob, begin}};
  assert(begin % kChunkBytes == 0 && out.size() == chain[0].size());
  while (const std::optional<Link> below = chain.back().below()) chain.push_back(*below);

  // A tensor that has shrunk has a longer last chunk further down.
  io::Buffer longer;
  std::byte* values = chain.back().size() > out.size() ? longer.get(chain.back().size()).data() : out.data();
  chain.back().read_base(values, only_check && chain.size() == 1);
  io::Buffer buffer;
  for (std::size_t i = chain.size(); --i > 0;) {
    const Link& link = chain[i];
    // Frozen weights would otherwise be summed again for each link.
    if (link.chunk().codec == codec::Id::kSame && link.size() == chain[i - 1].size() &&
        link.chunk().base_crc == chain[i - 1].chunk().base_crc) {
      continue;
    }
    const std::span<std::byte> stored = buffer.get(link.chunk().size);
    link.blob->reader->read(link.chunk().offset, stored);
    link.blob->check(link.chunk(), stored.data());
    decode_chunk(*link.blob, link.chunk(), stored.data(), {values, link.size()});
    chain[i - 1].check_base(values);
  }
  if (values != out.data()) std::memcpy(out.data(), values, out.size());
}

}  // namespace keg::engine
