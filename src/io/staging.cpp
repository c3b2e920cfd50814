#include "io/staging.hpp"

#include <algorithm>

namespace keg::io {

std::pair<std::uint64_t, std::optional<std::uint64_t>> StagingReader::run_at(std::uint64_t offset,
                                                                             std::uint64_t size) const {
  const auto next = extents_.upper_bound(offset);
  if (next == extents_.end()) return {size, std::nullopt};
  const auto& [end, extent] = *next;
  if (extent.begin > offset) return {std::min(size, extent.begin - offset), std::nullopt};
  return {std::min(size, end - offset), extent.stashed_at + (offset - extent.begin)};
}

// Another thread may have fetched some of the same bytes meanwhile.
void StagingReader::keep(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const auto [size, stashed_at] = run_at(offset, bytes.size());
    if (!stashed_at) {
      stage_->stash.append(bytes.first(size));
      extents_.emplace(offset + size, Extent{offset, stage_->stash.size() - size});
    }
    offset += size;
    bytes = bytes.subspan(size);
  }
}

void StagingReader::serve(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
  std::unique_lock lock(stage_->mutex);
  while (!out.empty()) {
    const auto [size, stashed_at] = run_at(offset, out.size());
    if (stashed_at) {
      stage_->stash.read(*stashed_at, out.first(size));
    } else {
      lock.unlock();
      remote_->read(offset, out.first(size), verify);
      lock.lock();
      keep(offset, out.first(size));
    }
    offset += size;
    out = out.subspan(size);
  }
}

}  // namespace keg::io
