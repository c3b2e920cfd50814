#include "net/incoming.hpp"

#include <algorithm>

namespace keg::net {

Incoming::Incoming(Inbound& inbound, const Front& front)
    : Reader(inbound.name(), *inbound.size()), inbound_(inbound) {
  io::Mapping bytes = new_memory(name(), front.size());
  std::ranges::copy(front, bytes.data);
  kept_[front.size()] = {std::move(bytes), 0};
}

void Incoming::keep_until(std::uint64_t end) const {
  const std::uint64_t begin = inbound_.position();
  if (end <= begin) return;
  io::Mapping bytes = new_memory(name(), end - begin);
  inbound_.read({bytes.data, end - begin});
  kept_[end] = {std::move(bytes), begin};
}

void Incoming::fill(std::uint64_t offset, std::span<std::byte> out) const {
  keep_until(offset);
  while (!out.empty() && offset < inbound_.position()) {
    const auto found = kept_.upper_bound(offset);
    if (found == kept_.end() || found->second.begin > offset)
      fail(Code::kCorrupt, "two things are stored at offset {}", offset);
    const std::uint64_t count = std::min<std::uint64_t>(out.size(), found->first - offset);
    std::copy_n(found->second.bytes.data + (offset - found->second.begin), count, out.data());
    offset += count;
    out = out.subspan(count);
  }
  inbound_.read(out);
}

}  // namespace keg::net
