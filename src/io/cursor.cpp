#include "io/cursor.hpp"

#include <algorithm>
#include <utility>

namespace keg::io {

std::span<const std::byte> Cursor::bytes(std::uint64_t size, std::string_view what) {
  reader_.expect(offset_, size, what);
  const std::uint64_t at = std::exchange(offset_, offset_ + size);
  if (const std::byte* memory = reader_.memory()) return {memory + at, size};
  if (!fits(at - buffered_from_, size, buffer_.size())) {
    // Read ahead twice as far each time, but start small again after a long skip.
    const bool slow = reader_.access(at, 0) == Reader::Access::kLarge;
    const bool near = at - buffered_from_ <= 2 * buffer_.size();
    const std::uint64_t ahead = std::clamp<std::uint64_t>(
        near ? 2 * buffer_.size() : 0, slow ? 64 << 10 : 4 << 10, slow ? 8 << 20 : 1 << 20);
    buffer_ = reader_.read(at, std::min(std::max(size, ahead), reader_.size() - at));
    buffered_from_ = at;
  }
  return {buffer_.data() + (at - buffered_from_), size};
}

void Cursor::skip(std::uint64_t size, std::string_view what) {
  reader_.expect(offset_, size, what);
  offset_ += size;
}

}  // namespace keg::io
