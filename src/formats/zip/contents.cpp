#include "formats/zip/contents.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "codec/checksum.hpp"
#include "engine/derived.hpp"

namespace keg::formats::zip {
namespace {

// Small enough to be checksummed while it is in the cache, and for ISA-L's 32-bit sizes.
constexpr std::uint64_t kPiece = 256 << 10;

}  // namespace

struct EntryStream::Inflater {
  Inflater() { isal_inflate_init(&state); }

  inflate_state state;
  /// It starts small, since often only a header is wanted.
  std::uint64_t next_input = 512;
};

EntryStream::EntryStream(const io::Reader& reader, io::Cursor& cursor, const Entry& entry,
                         std::string_view tensor)
    : reader_(reader),
      cursor_(cursor),
      entry_(entry),
      tensor_(tensor),
      inflater_(entry.deflated ? std::make_unique<Inflater>() : nullptr) {
  cursor.skip(entry.offset - cursor.offset());
}

EntryStream::~EntryStream() = default;

void EntryStream::fail(std::string_view problem) const {
  reader_.fail(Code::kCorrupt, "{} {}: {}", tensor_.empty() ? "zip entry" : "tensor",
               quote(tensor_.empty() ? entry_.name : tensor_), problem);
}

void EntryStream::inflate(std::span<std::byte> out) {
  inflate_state& state = inflater_->state;
  state.next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state.avail_out = static_cast<std::uint32_t>(out.size());
  while (state.avail_out != 0) {
    if (state.avail_in == 0) {
      const std::uint64_t unread = entry_.offset + entry_.stored_size - cursor_.offset();
      const auto input = cursor_.bytes(std::min(unread, inflater_->next_input));
      inflater_->next_input = std::min(4 * inflater_->next_input, 16 * kPiece);
      state.next_in = reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(input.data()));
      state.avail_in = static_cast<std::uint32_t>(input.size());
    }
    const std::pair before(state.avail_in, state.avail_out);
    if (isal_inflate(&state) != ISAL_DECOMP_OK) fail("its deflated data is damaged");
    if (before == std::pair(state.avail_in, state.avail_out)) {
      fail(fmt::format("its deflated data gives fewer than the stated {} bytes", entry_.size));
    }
  }
}

void EntryStream::read(std::span<std::byte> out) {
  if (out.size() > remaining()) fail(fmt::format("it ends too soon, after {} bytes", entry_.size));
  position_ += out.size();
  while (!out.empty()) {
    const auto piece = out.first(std::min(out.size(), kPiece));
    if (inflater_) {
      inflate(piece);
    } else {
      std::copy_n(cursor_.bytes(piece.size()).begin(), piece.size(), piece.begin());
    }
    crc_ = codec::crc32(piece, crc_);
    out = out.subspan(piece.size());
  }
}

void EntryStream::skip(std::uint64_t size) {
  std::vector<std::byte> buffer;
  for (; size != 0; size -= buffer.size()) {
    buffer.resize(std::min(size, kPiece));
    read(buffer);
  }
}

void EntryStream::finish() {
  skip(remaining());
  if (entry_.crc && !codec::agree(crc_, *entry_.crc)) {
    fail(fmt::format("expected crc32 {:#010x}, found {:#010x}", *entry_.crc, crc_));
  }
}

std::vector<std::byte> read_entry(const io::Reader& reader, const Entry& entry, const Limits& limits) {
  if (entry.size > limits.max_header_bytes) {
    reader.fail(Code::kLimit, "zip entry {} takes {} bytes, more than {} (the limit max_header_bytes)",
                quote(entry.name), entry.size, limits.max_header_bytes);
  }
  std::vector<std::byte> bytes(entry.size);
  io::Cursor cursor(reader);
  EntryStream stream(reader, cursor, entry);
  stream.read(bytes);
  stream.finish();
  return bytes;
}

std::shared_ptr<engine::Blob> make_blob(const io::ReaderPtr& reader, const Entry& entry, std::string tensor,
                                        Prefix prefix) {
  const std::uint64_t size = entry.size - prefix.size;
  if (!entry.deflated) {
    auto blob = engine::make_blob(reader, std::move(tensor), entry.offset + prefix.size, size);
    // Taking the prefix's share out leaves the CRC of the rest, which the engine checks as it copies.
    if (entry.crc) blob->crc32 = *entry.crc ^ (prefix.size != 0 ? codec::crc32_share(prefix.crc, size) : 0);
    return blob;
  }
  const auto inflate = [=](std::uint64_t /*offset*/, std::span<std::byte> out, bool /*verify*/) {
    io::Cursor cursor(*reader);
    EntryStream stream(*reader, cursor, entry, tensor);
    stream.skip(prefix.size);
    stream.read(out);
    stream.finish();
  };
  const Tensor deflated = engine::stored_bytes(reader, entry.offset, entry.stored_size);
  auto blob = engine::derived_blob({.inputs = {deflated}, .make = inflate, .is_whole = true},
                                   std::move(tensor), size);
  blob->stored = std::make_unique<engine::Blob::Stored>(
      engine::Blob::Stored{"deflate", entry.stored_size, entry.crc.has_value()});
  return blob;
}

}  // namespace keg::formats::zip
