#include "engine/segment.hpp"

#include <cstring>
#include <utility>

#include "codec/checksum.hpp"
#include "core/tensor.hpp"
#include "engine/chunk.hpp"
#include "engine/read.hpp"

namespace keg::engine {
namespace {

device::Ring& ring(std::unique_ptr<device::Ring>& ring, device::Direction direction) {
  if (!ring) ring = std::make_unique<device::Ring>(direction);
  return *ring;
}

void upload(Segment segment, const std::byte* stored, bool verify, Scratch& scratch) {
  const Tensor& onto = *std::exchange(segment.onto, nullptr);
  const auto fill = [&](std::byte* pinned) {
    segment.to = pinned;
    run_segment(segment, stored, verify, scratch);
    if (device::is_on_device(*segment.tensor)) scratch.downloads->finish();
  };
  ring(scratch.uploads, device::Direction::kToDevice).upload(onto, segment.position, segment.size, fill);
}

void run_from_memory(const Segment& segment, Scratch& scratch) {
  const std::span out(segment.to, segment.size);
  if (!device::is_on_device(*segment.tensor)) return copy_out(*segment.tensor, segment.position, out);
  ring(scratch.downloads, device::Direction::kToHost).download(*segment.tensor, segment.position, out);
}

}  // namespace

void run_segment(const Segment& segment, const std::byte* stored, bool verify, Scratch& scratch) {
  if (segment.onto != nullptr) return upload(segment, stored, verify, scratch);
  if (segment.blob == nullptr) return run_from_memory(segment, scratch);
  const Blob& blob = *segment.blob;

  const bool direct = segment.is_direct();
  const auto place = [&] {
    return direct ? std::span(segment.to, segment.length) : scratch.decoded.get(segment.length);
  };
  const std::byte* decoded = stored;
  if (segment.chunk == nullptr || segment.chunk->codec == codec::Id::kRaw) {
    if (stored == nullptr || direct) {
      const std::span<std::byte> out = place();
      if (stored == nullptr) {
        blob.reader->read(segment.stored_offset, out, verify);
      } else if (stored != out.data()) {
        std::memmove(out.data(), stored, out.size());
      }
      decoded = out.data();
    }
    if (segment.chunk != nullptr) blob.check(*segment.chunk, decoded);
  } else {
    if (stored == nullptr) {
      const std::span<std::byte> in = scratch.stored.get(segment.stored_size);
      blob.reader->read(segment.stored_offset, in);
      stored = in.data();
    }
    if (verify) blob.check(*segment.chunk, stored);
    const std::span<std::byte> out = place();
    if (codec::needs_base(segment.chunk->codec)) fetch_base(blob, segment.begin, out, segment.to == nullptr);
    decode_chunk(blob, *segment.chunk, stored, out, segment.to == nullptr && segment.crc32 == nullptr);
    decoded = out.data();
  }

  if (segment.crc32 != nullptr) {
    const std::uint64_t following = blob.size - segment.begin - segment.length;
    std::atomic_ref(*segment.crc32) ^= codec::crc32_share(codec::crc32({decoded, segment.length}), following);
  }
  if (direct || segment.to == nullptr) return;
  const auto first = static_cast<std::int64_t>(segment.begin - Tensor::Impl::of(*segment.tensor).offset);
  if (segment.runs != nullptr)
    return segment.runs->gather(decoded, segment.position, {segment.to, segment.size}, first);
  std::memmove(segment.to, decoded + (segment.position - first), segment.size);
}

}  // namespace keg::engine
