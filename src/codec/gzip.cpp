#include "codec/gzip.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "codec/isal.hpp"
#include "core/bytes.hpp"
#include "core/text.hpp"

namespace keg::codec {
namespace {

// Small enough to stay in the cache.
constexpr std::size_t kStep = 256 << 10;
// ISA-L's sizes have 32 bits.
constexpr std::size_t kMostInput = 1 << 30;
// Deflate gives at most 258 bytes for 2 bits.
constexpr std::uint64_t kBestRatio = 1032;

std::uint8_t* pointer(const std::byte* bytes) {
  return reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(bytes));
}

std::unique_ptr<inflate_state> new_inflater() {
  auto state = std::make_unique_for_overwrite<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_GZIP;
  return state;
}

// Moves both spans past the bytes that were used, unless it fails: ISA-L then leaves counts that are wrong.
int inflate(inflate_state& state, std::span<const std::byte>& in, std::span<std::byte>& out) {
  const std::size_t offered = std::min(in.size(), kMostInput);
  state.next_in = pointer(in.data());
  state.avail_in = static_cast<std::uint32_t>(offered);
  state.next_out = pointer(out.data());
  state.avail_out = static_cast<std::uint32_t>(out.size());
  const int status = isal_inflate(&state);
  after_isal();
  if (status != ISAL_DECOMP_OK) return status;
  in = in.subspan(offered - state.avail_in);
  out = out.last(state.avail_out);
  return status;
}

void inflate_member(std::span<const std::byte>& gzip, std::uint64_t max_bytes,
                    std::vector<std::byte>& plain) {
  const auto state = new_inflater();
  // Steps grow, so that a small member costs little.
  for (std::size_t step = 4096; state->block_state != ISAL_BLOCK_FINISH; step = std::min(2 * step, kStep)) {
    const std::size_t before = plain.size();
    plain.resize(before + std::min<std::uint64_t>(step, max_bytes - before) + 1);
    auto room = std::span(plain).subspan(before);
    const int status = inflate(*state, gzip, room);
    plain.resize(plain.size() - room.size());
    if (status == ISAL_INCORRECT_CHECKSUM)
      fail(Code::kCorrupt, "the gzip data fails its CRC-32 or its length");
    if (status == ISAL_INVALID_WRAPPER) fail(Code::kCorrupt, "expected a gzip header, found other bytes");
    if (status != ISAL_DECOMP_OK) fail(Code::kCorrupt, "the gzip data is damaged");
    if (plain.size() > max_bytes)
      fail(Code::kLimit, "the gzip data inflates to more than the limit of {} bytes", max_bytes);
    if (state->block_state != ISAL_BLOCK_FINISH && gzip.empty() && !room.empty()) {
      fail(Code::kTruncated, "the gzip data is cut off");
    }
  }
}

}  // namespace

struct Gzipper::State {
  isal_zstream stream;
  std::uint8_t scratch[ISAL_DEF_LVL1_DEFAULT];
  std::vector<std::byte> pending;
};

Gzipper::Gzipper() : state_(std::make_unique<State>()) {
  isal_zstream& stream = state_->stream;
  isal_deflate_init(&stream);
  stream.gzip_flag = IGZIP_GZIP;
  stream.level = 1;
  stream.level_buf = state_->scratch;
  stream.level_buf_size = sizeof state_->scratch;
}

Gzipper::~Gzipper() = default;

void Gzipper::add(std::span<const std::byte> bytes, std::vector<std::byte>& out) {
  std::vector<std::byte>& pending = state_->pending;
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min(bytes.size(), kStep - pending.size()));
    pending.insert(pending.end(), piece.begin(), piece.end());
    bytes = bytes.subspan(piece.size());
    if (pending.size() == kStep) deflate_pending(out);
  }
}

void Gzipper::finish(std::vector<std::byte>& out) {
  state_->stream.end_of_stream = 1;
  deflate_pending(out);
}

void Gzipper::deflate_pending(std::vector<std::byte>& out) {
  isal_zstream& stream = state_->stream;
  stream.next_in = pointer(state_->pending.data());
  stream.avail_in = static_cast<std::uint32_t>(state_->pending.size());
  do {
    stream.avail_out = stream.avail_in + 4096;
    out.resize(out.size() + stream.avail_out);
    stream.next_out = pointer(out.data() + out.size() - stream.avail_out);
    const int status = isal_deflate(&stream);
    after_isal();
    if (status != COMP_OK) fail(Code::kIo, "deflate failed with status {}", status);
    out.resize(out.size() - stream.avail_out);
  } while (stream.end_of_stream != 0 ? stream.internal_state.state != ZSTATE_END : stream.avail_in != 0);
  state_->pending.clear();
}

std::vector<std::byte> gunzip(std::span<const std::byte> gzip, std::uint64_t max_bytes,
                              std::uint64_t expected) {
  std::vector<std::byte> plain;
  try {
    // The last four bytes should be the size's low bits. What is reserved is not touched.
    const std::uint64_t hint = std::max<std::uint64_t>(
        expected, gzip.size() < 4 ? 0 : load_number<std::uint32_t>(gzip.last(4).data()));
    if (hint > kStep) plain.reserve(std::min({hint, max_bytes, kBestRatio * gzip.size()}) + kStep + 1);
    do {
      inflate_member(gzip, max_bytes, plain);
    } while (!gzip.empty());
  } catch (const std::bad_alloc&) {
    fail(Code::kLimit, "out of memory after inflating {} bytes of gzip data", plain.size());
  }
  return plain;
}

std::size_t gunzip_start(std::span<const std::byte> gzip, std::span<std::byte> out) {
  const std::size_t wanted = out.size();
  return inflate(*new_inflater(), gzip, out) == ISAL_DECOMP_OK ? wanted - out.size() : 0;
}

}  // namespace keg::codec
