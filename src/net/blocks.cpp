#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/text.hpp"
#include "io/memory.hpp"
#include "net/inbound.hpp"
#include "tensorkeg/message.hpp"

// A message as blocks whose sizes are sent first. docs/format.md is their specification.
namespace keg {
namespace {

using Span = std::span<const std::byte>;

// A block is still in the last-level cache when it is checked.
constexpr std::size_t kLargestBlock = 8 << 20;
// Copying a smaller buffer costs less than a transfer of its own.
constexpr std::size_t kLeastAlone = 1 << 20;
constexpr std::uint32_t kMostBlocks = 1 << 24;

struct Lead {
  static constexpr std::uint64_t kMagic = 0x0a4b4c4247454b89;  // "\x89KEGBLK\n"
  std::uint64_t magic;
  std::uint32_t count;
  std::uint32_t first_size;
};

struct Blocks {
  std::vector<std::vector<Span>> parts;
  std::vector<std::uint32_t> sizes;
};

Blocks cut(const Message& message) {
  Blocks blocks;
  bool has_room = false;
  for (Span buffer : message.buffers()) {
    const bool alone = buffer.size() >= kLeastAlone;
    while (!buffer.empty()) {
      const Span part = buffer.first(std::min(buffer.size(), kLargestBlock));
      if (alone || !has_room) {
        blocks.parts.emplace_back();
        blocks.sizes.push_back(0);
      }
      blocks.parts.back().push_back(part);
      blocks.sizes.back() += part.size();
      has_room = !alone && blocks.sizes.back() < kLargestBlock / 2;
      buffer = buffer.subspan(part.size());
    }
  }
  return blocks;
}

class BlockInbound final : public net::Inbound {
 public:
  BlockInbound(const std::string& name, const std::function<void(std::span<std::byte>)>& receive)
      : Inbound(name), receive_(receive) {
    Lead lead{};
    receive(std::as_writable_bytes(std::span(&lead, 1)));
    if (lead.magic != Lead::kMagic) {
      fail(Code::kUnknownFormat, "{}: it is not a tensorkeg message", printable(name));
    }
    if (lead.count == 0 || lead.count > kMostBlocks) damaged();
    sizes_.resize(lead.count, lead.first_size);
    if (lead.count > 1) receive(std::as_writable_bytes(std::span(sizes_).subspan(1)));
    if (std::ranges::any_of(sizes_, [](std::size_t size) { return size == 0 || size > kLargestBlock; })) {
      damaged();
    }
    expect(std::accumulate(sizes_.begin(), sizes_.end(), std::uint64_t{0}));
  }

 private:
  [[noreturn]] void damaged() const {
    fail(Code::kCorrupt, "{}: the sizes of its blocks are damaged", printable(name()));
  }

  std::size_t fetch(std::span<std::byte> out) override {
    if (staged_.empty()) {
      if (next_ == sizes_.size()) return 0;
      const std::size_t size = sizes_[next_++];
      if (size <= out.size()) return receive_(out.first(size)), size;
      staged_ = stage_.get(size);
      receive_(staged_);
    }
    const std::size_t size = std::min(out.size(), staged_.size());
    std::memcpy(out.data(), staged_.data(), size);
    staged_ = staged_.subspan(size);
    return size;
  }

  const std::function<void(std::span<std::byte>)>& receive_;
  std::vector<std::uint32_t> sizes_;
  std::size_t next_ = 0;
  io::Buffer stage_;
  std::span<std::byte> staged_;
};

}  // namespace

void send_blocks(const Message& message, const std::function<void(Span)>& send) {
  const Blocks blocks = cut(message);
  if (blocks.sizes.size() > kMostBlocks) fail(Code::kLimit, "the message takes more than 2^24 blocks");
  const Lead lead{Lead::kMagic, static_cast<std::uint32_t>(blocks.sizes.size()), blocks.sizes[0]};
  send(std::as_bytes(std::span(&lead, 1)));
  if (lead.count > 1) send(std::as_bytes(std::span(blocks.sizes).subspan(1)));

  Bytes joined;
  for (const std::vector<Span>& parts : blocks.parts) {
    if (parts.size() == 1) {
      send(parts[0]);
      continue;
    }
    joined.clear();
    for (const Span part : parts) joined.insert(joined.end(), part.begin(), part.end());
    send(joined);
  }
}

Value receive_blocks(const std::function<void(std::span<std::byte>)>& receive, const ReceiveOptions& options,
                     const std::string& name) {
  BlockInbound inbound(name, receive);
  try {
    net::Front front;
    inbound.read(front);
    return net::receive(inbound, front, {options});
  } catch (...) {
    inbound.recover();
    throw;
  }
}

}  // namespace keg
