#include "net/inbound.hpp"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstring>

#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "device/ring.hpp"
#include "io/memory.hpp"
#include "io/stash.hpp"
#include "net/buffers.hpp"
#include "net/incoming.hpp"

namespace keg::net {
namespace {

namespace native = formats::native;

void read_until(Inbound& inbound, std::uint64_t end, Buffers& buffers) {
  const std::uint64_t size = end - inbound.position();
  io::Mapping memory = new_memory(inbound.name(), size);
  inbound.read({memory.data, size});
  buffers.add(std::move(memory), size);
}

io::ReaderPtr stash_until(Inbound& inbound, std::uint64_t end) {
  io::Stash stash(inbound.name());
  io::Buffer buffer;
  while (inbound.position() < end) {
    const std::span<std::byte> piece = buffer.get(std::min<std::uint64_t>(end - inbound.position(), 1 << 20));
    inbound.read(piece);
    stash.append(piece);
  }
  return stash.finish();
}

// Each chunk is checked as soon as it is whole, while it is in the cache.
void read_in_place(Inbound& inbound, const engine::Copy& copy, bool verify, device::Ring& uploads) {
  const engine::Blob& blob = *Tensor::Impl::of(copy.from).blob;
  const std::uint64_t start = blob.chunks[0].offset;
  if (start < inbound.position()) blob.fail(Code::kCorrupt, "its bytes overlap those before them");
  inbound.skip(start - inbound.position());
  if (device::is_on_device(copy.to)) {
    for (const engine::Chunk& chunk : blob.chunks) {
      uploads.upload(copy.to, chunk.offset - start, chunk.size, [&](std::byte* pinned) {
        inbound.read({pinned, chunk.size});
        if (verify) blob.check(chunk, pinned);
      });
    }
    return;
  }
  std::byte* to = copy.to.data();
  std::uint64_t done = 0;
  for (const engine::Chunk& chunk : blob.chunks) {
    const std::uint64_t at = chunk.offset - start;
    while (done < at + chunk.size) done += inbound.read_some({to + done, blob.size - done});
    if (verify) blob.check(chunk, to + at);
  }
}

void receive_typed(Inbound& inbound, const Front& front, Wanted wanted) {
  const auto message = std::make_shared<Incoming>(inbound, front);
  Decoding decoding(message, wanted.options);
  const bool streams = decoding.can_be_read_once();
  if (!streams) message->keep_rest();
  std::move(decoding).finish_into(*wanted.typed, false, streams ? 1 : wanted.options.read.threads);
  inbound.skip(message->size() - inbound.position());
}

}  // namespace

io::Mapping new_memory(const std::string& name, std::uint64_t size) try {
  std::shared_ptr<std::byte> memory = std::move(io::allocate({&size, 1})[0]);
  std::byte* data = memory.get();
  return {data, std::move(memory), true};
} catch (const Error& error) {
  throw Error(error.code(), printable(name) + ": " + error.what(), error.os_error());
}

void fail_ended(const std::string& name, std::uint64_t position, std::optional<std::uint64_t> size) {
  if (position == 0) {
    throw Error(Code::kIo, fmt::format("{}: the peer has closed the connection", printable(name)), EPIPE);
  }
  fail(Code::kTruncated, "{}: the peer died or closed the connection in mid-message, after {} of {} bytes",
       printable(name), position, size ? std::to_string(*size) : "its");
}

void Inbound::expect(std::uint64_t size) {
  if (size_ && size != *size_) {
    fail(Code::kCorrupt, "{}: expected a message of {} bytes, but its header says {}", printable(name_),
         *size_, size);
  }
  size_ = size;
}

std::size_t Inbound::read_some(std::span<std::byte> out) {
  assert(!out.empty());
  failed_ = true;
  const std::size_t got = fetch(out);
  if (got == 0) fail_ended(name_, position_, size_);
  failed_ = false;
  position_ += got;
  return got;
}

void Inbound::read(std::span<std::byte> out) {
  while (!out.empty()) out = out.subspan(read_some(out));
}

void Inbound::skip(std::uint64_t size) {
  io::Buffer scratch;
  while (size > 0) size -= read_some(scratch.get(std::min<std::uint64_t>(size, 256 << 10)));
}

bool Inbound::recover() {
  if (failed_ || !size_) return position_ == 0;
  try {
    skip(*size_ - position_);
    return true;
  } catch (const Error& error) {
    // The first failure is the one to report, unless the caller has asked to stop.
    if (error.code() == Code::kCancelled) throw;
    return false;
  }
}

void check_size(const std::string& name, std::uint64_t size, const ReceiveOptions& options) {
  if (size > options.max_bytes) {
    fail(Code::kLimit, "{}: the message takes {} bytes, more than {} (the limit max_bytes)", printable(name),
         size, options.max_bytes);
  }
}

std::uint64_t checked_size(const std::string& name, const Front& front, const ReceiveOptions& options) {
  if (!as_text(front).starts_with(native::kMagic.substr(0, 4))) {
    fail(Code::kUnknownFormat, "{}: it is not a tensorkeg message. It starts {}", printable(name),
         quote(as_text(front).substr(0, 16)));
  }
  const std::uint64_t size =
      native::message_size(*io::memory_reader(name, {const_cast<std::byte*>(front.data())}, front.size()));
  check_size(name, size, options);
  return size;
}

Value receive(Inbound& inbound, const Front& front, Wanted wanted) {
  const ReceiveOptions& options = wanted.options;
  const std::string& name = inbound.name();
  const std::uint64_t size = checked_size(name, front, options);
  inbound.expect(size);

  const std::uint64_t first_size = size <= sizes().whole_message ? size : front.size();
  io::Mapping first = new_memory(name, first_size);
  std::memcpy(first.data, front.data(), front.size());
  inbound.read({first.data + front.size(), first_size - front.size()});
  if (first_size == size) return decode_whole(name, first, size, wanted);
  if (wanted.typed != nullptr) return receive_typed(inbound, front, wanted), Value();

  const auto buffers = std::make_shared<Buffers>(name, size);
  buffers->add(std::move(first), first_size);
  const native::Locator locator = native::locate_index(*buffers);
  const std::uint64_t index_end =
      locator.index_offset + locator.index_size + native::page_table_bytes(locator.index_size);
  // The decoder refuses an index that is too large, before it reads any.
  if (locator.index_size <= options.read.limits.max_header_bytes) {
    read_until(inbound, std::max(index_end, locator.data_offset), *buffers);
  }

  Decoding decoding(buffers, options);
  if (options.read.check_first && decoding.has_destinations()) {
    buffers->add_rest(stash_until(inbound, size));
    return std::move(decoding).finish();
  }
  const auto copies = decoding.place();
  if (!copies) {
    read_until(inbound, size, *buffers);
    return std::move(decoding).finish();
  }
  engine::Control control(options.read);
  for (const engine::Copy& copy : *copies) control.expect(copy.to.byte_size());
  device::Ring uploads(device::Direction::kToDevice);
  control.run(copies->size(), 1, [&](std::size_t i, int) {
    read_in_place(inbound, (*copies)[i], options.read.verify, uploads);
    control.advance((*copies)[i].to.byte_size());
  });
  uploads.finish();
  inbound.skip(size - inbound.position());
  return std::move(decoding).finish_placed();
}

}  // namespace keg::net
