#include "io/reader.hpp"

#include <cerrno>
#include <cstring>
#include <utility>

#include "core/bytes.hpp"
#include "io/memory.hpp"

namespace keg::io {
namespace {

class MemoryReader final : public Reader {
 public:
  MemoryReader(std::string name, Mapping bytes, std::uint64_t size)
      : Reader(std::move(name), size), bytes_(std::move(bytes)) {}

  const std::byte* memory() const override { return bytes_.data; }
  Mapping map(std::uint64_t offset, std::uint64_t /*size*/) const override {
    return {bytes_.data + offset, bytes_.owner, bytes_.writable};
  }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), bytes_.data + offset, out.size());
  }

  Mapping bytes_;
};

thread_local const Prefetched* innermost_prefetched = nullptr;

}  // namespace

struct Prefetched::Extent {
  const Reader* reader;
  std::uint64_t offset;
  Buffer buffer;
  std::span<std::byte> bytes;
};

Prefetched::Prefetched() : outer_(std::exchange(innermost_prefetched, this)) {}
Prefetched::~Prefetched() { innermost_prefetched = outer_; }

void Prefetched::fetch(const Reader& reader, std::uint64_t offset, std::uint64_t size) {
  Extent extent{&reader, offset, {}, {}};
  extent.bytes = extent.buffer.get(size);
  reader.read(offset, extent.bytes);
  extents_.push_back(std::move(extent));
}

void Reader::expect(std::uint64_t offset, std::uint64_t size, std::string_view what) const {
  if (fits(offset, size, size_)) return;
  fail(Code::kTruncated,
       "cut off in {}: expected at least {} bytes, found {}. If it was copied or downloaded, get it again",
       what, std::max({offset + size, offset, size}), size_);
}

void Reader::read(std::uint64_t offset, std::span<std::byte> out) const { read(offset, out, true); }

void Reader::read(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
  expect(offset, out.size());
  if (out.empty()) return;
  for (const Prefetched* held = innermost_prefetched; held != nullptr; held = held->outer_) {
    for (const Prefetched::Extent& extent : held->extents_) {
      if (extent.reader != this || !fits(offset - extent.offset, out.size(), extent.bytes.size())) continue;
      std::memcpy(out.data(), extent.bytes.data() + (offset - extent.offset), out.size());
      return;
    }
  }
  verify ? fill(offset, out) : fill_unchecked(offset, out);
}

std::vector<std::byte> Reader::read(std::uint64_t offset, std::uint64_t size) const {
  expect(offset, size);
  std::vector<std::byte> bytes(size);
  read(offset, bytes);
  return bytes;
}

void Reader::fail_with(Code code, fmt::string_view format, fmt::format_args args) const {
  throw Error(code, printable(name_) + ": " + fmt::vformat(format, args));
}

ReaderPtr memory_reader(std::string name, Mapping bytes, std::uint64_t size) {
  return std::make_shared<MemoryReader>(std::move(name), std::move(bytes), size);
}

void fail_replaced(std::string_view name) {
  throw Error(Code::kIo, printable(name) + ": it was replaced or removed after it was opened: open it again",
              ESTALE);
}

}  // namespace keg::io
