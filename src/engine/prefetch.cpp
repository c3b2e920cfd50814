#include "engine/prefetch.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/tensor.hpp"

namespace keg::engine {
namespace {

// A base that is a strided view is left to be read as it is needed.
void add_chain(const Segment& segment, std::vector<Extent>& wanted) {
  std::uint64_t begin = segment.begin;
  bool needs_base = segment.chunk != nullptr && codec::needs_base(segment.chunk->codec);
  for (const Blob* above = segment.blob; needs_base && above->below() != nullptr; above = above->below()) {
    const Blob& blob = *above->below();
    const Tensor& base = above->base->tensor.value();
    if (!base.is_dense() || !fits(begin, segment.length, base.byte_size())) return;
    begin += Tensor::Impl::of(base).offset;
    Extent one{blob.reader.get(), blob.offset + begin, blob.offset + begin + segment.length};
    needs_base = false;
    if (!blob.chunks.empty()) {
      const Chunk& first = blob.chunks[begin / kChunkBytes];
      const Chunk& last = blob.chunks[(begin + segment.length - 1) / kChunkBytes];
      one = {one.reader, first.offset, last.offset + last.size};
      needs_base = codec::needs_base(first.codec);
    }
    if (blob.reader->is_remote() && one.begin < one.end) wanted.push_back(one);
  }
}

}  // namespace

void prefetch_bases(std::span<const Segment> segments, std::uint64_t most, io::Prefetched& into) {
  std::vector<Extent> wanted;
  for (const Segment& segment : segments) add_chain(segment, wanted);
  prefetch(std::move(wanted), most, into);
}

void prefetch(std::vector<Extent> wanted, std::uint64_t most, io::Prefetched& into) {
  constexpr std::uint64_t kGap = 64 << 10;
  std::ranges::sort(wanted, {}, [](const Extent& one) { return std::pair(one.reader, one.begin); });
  for (auto next = wanted.begin(); next != wanted.end();) {
    Extent run = *next;
    for (; next != wanted.end() && next->reader == run.reader && next->begin <= run.end + kGap; ++next)
      run.end = std::max(run.end, next->end);
    if (run.end - run.begin > most) continue;
    most -= run.end - run.begin;
    into.fetch(*run.reader, run.begin, run.end - run.begin);
  }
}

}  // namespace keg::engine
