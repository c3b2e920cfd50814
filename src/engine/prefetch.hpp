#pragma once

#include "engine/segment.hpp"

namespace keg::engine {

/// Fetches what these segments need of bases that are remote, in few requests and up to `most` bytes.
void prefetch_bases(std::span<const Segment> segments, std::uint64_t most, io::Prefetched& into);

struct Extent {
  const io::Reader* reader;
  std::uint64_t begin;
  std::uint64_t end;
};
/// The same for any stored bytes. Those that lie together take one request.
void prefetch(std::vector<Extent> wanted, std::uint64_t most, io::Prefetched& into);

}  // namespace keg::engine
