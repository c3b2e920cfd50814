#include "engine/layout.hpp"

#include <algorithm>
#include <cassert>

#include "core/bytes.hpp"
#include "engine/read.hpp"

namespace keg::engine {

void Layout::add_literal(std::span<const std::byte> bytes, bool unsealed) {
  if (bytes.empty()) return;
  // Growing step by step would be much of the cost of a small message.
  if (literals_.empty()) {
    literals_.reserve(4);
    framing_.reserve(256);
  }
  if (literals_.empty() || literals_.back().offset + literals_.back().size != end_ ||
      literals_.back().unsealed != unsealed) {
    literals_.push_back({end_, 0, framing_.size(), unsealed});
  }
  framing_.insert(framing_.end(), bytes.begin(), bytes.end());
  literals_.back().size += bytes.size();
  end_ += bytes.size();
}

void Layout::add(std::span<const std::byte> bytes) { add_literal(bytes, false); }

std::uint64_t Layout::add_unsealed(std::span<const std::byte> bytes) {
  add_literal(bytes, true);
  return end_ - bytes.size();
}

void Layout::expect_room(std::uint64_t offset, const Tensor& tensor) {
  // The checksums of a petabyte would not fit in memory either.
  constexpr std::uint64_t kLargestOutput = std::uint64_t{1} << 50;
  if (!fits(offset, tensor.byte_size(), kLargestOutput))
    fail(Code::kLimit, "the tensors take more than 2^50 bytes");
}

std::size_t Layout::add(const Tensor& tensor) {
  expect_room(end_, tensor);
  tensors_.push_back({streamable(tensor), end_, checksums_.size()});
  checksums_.resize(checksums_.size() + checksum_count(tensor));
  end_ += tensor.byte_size();
  return tensors_.size() - 1;
}

void Layout::align(std::uint64_t alignment) { end_ = round_up(end_, alignment); }

std::span<std::byte> Layout::framing(std::uint64_t offset, std::uint64_t size) {
  if (size == 0) return {};
  const auto literal = std::ranges::upper_bound(literals_, offset, {}, &Literal::offset) - 1;
  assert(fits(offset - literal->offset, size, literal->size));
  return {framing_.data() + literal->stored_at + (offset - literal->offset), size};
}

std::size_t Layout::checksum_count(const Tensor& tensor) const {
  if (checksum_ == Checksum::kChunks) return divide_up(tensor.byte_size(), kChunkBytes);
  return checksum_ == Checksum::kWhole ? 1 : 0;
}

std::span<std::uint32_t> Layout::checksums(std::size_t tensor) {
  return {checksums_.data() + tensors_[tensor].first_checksum, checksum_count(tensors_[tensor].tensor)};
}

}  // namespace keg::engine
