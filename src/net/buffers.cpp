#include "net/buffers.hpp"

#include <algorithm>
#include <cstring>

#include "core/bytes.hpp"

namespace keg::net {

void Buffers::add(io::Mapping bytes, std::uint64_t size) {
  if (size != 0) parts_.push_back({std::move(bytes), arrived(), arrived() + size});
}

std::vector<Buffers::Part>::const_iterator Buffers::part_at(std::uint64_t offset) const {
  return std::ranges::upper_bound(parts_, offset, {}, &Part::end);
}

io::Mapping Buffers::map(std::uint64_t offset, std::uint64_t size) const {
  const auto part = part_at(offset);
  if (part == parts_.end() || !fits(offset, size, part->end)) return {};
  return {part->bytes.data + (offset - part->begin), part->bytes.owner, part->bytes.writable};
}

void Buffers::fill(std::uint64_t offset, std::span<std::byte> out) const {
  if (!fits(offset, out.size(), arrived())) {
    if (!rest_) fail(Code::kInvalidArgument, "the tensors of a header can be inspected, but not read");
    const std::uint64_t before = arrived() - std::min(offset, arrived());
    rest_->read(offset + before - arrived(), out.subspan(before));
    out = out.first(before);
  }
  for (auto part = part_at(offset); !out.empty(); ++part) {
    const std::uint64_t size = std::min<std::uint64_t>(out.size(), part->end - offset);
    std::memcpy(out.data(), part->bytes.data + (offset - part->begin), size);
    offset += size;
    out = out.subspan(size);
  }
}

}  // namespace keg::net
