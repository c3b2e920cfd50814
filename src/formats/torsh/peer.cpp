#include <algorithm>

#include "codec/gzip.hpp"
#include "core/bytes.hpp"
#include "core/text.hpp"
#include "tensorkeg/torsh.hpp"

namespace keg::torsh {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint32_t);

void check_length(std::uint64_t length, std::uint32_t max_bytes) {
  if (length > max_bytes)
    fail(Code::kLimit, "the message takes {} bytes, more than the limit of {}", length, max_bytes);
}

}  // namespace

Tensor decode_tensor(std::span<const std::byte> bytes, DType dtype, const Shape& shape) {
  std::span<const std::byte> data;
  serial::TorshTrailer trailer;
  decode_into<wire::Oxicode>(bytes, std::tie(data, trailer));
  serial::TensorType type = serial::checked_type(trailer, data.size());
  if (type.shape != shape)
    fail(Code::kMismatch, "expected shape {}, found {}", to_string(shape), to_string(type.shape));
  if (type.dtype != dtype) {
    fail(Code::kMismatch, "expected {} elements of {} bytes, found {} of {}", dtype.name(),
         dtype.block_bytes(), quote(trailer.dtype), trailer.element_size);
  }
  return serial::copy_tensor(std::move(type), data);
}

std::vector<std::byte> compress(std::span<const std::byte> bytes) {
  std::vector<std::byte> gzip;
  codec::Gzipper gzipper;
  gzipper.add(bytes, gzip);
  gzipper.finish(gzip);
  return gzip;
}

std::vector<std::byte> decompress(std::span<const std::byte> gzip, std::uint64_t max_bytes) {
  return codec::gunzip(gzip, max_bytes);
}

std::vector<std::byte> frame(std::span<const std::byte> message, std::uint32_t max_bytes) {
  check_length(message.size(), max_bytes);
  std::vector<std::byte> framed(kLengthBytes + message.size());
  store_number(framed.data(), __builtin_bswap32(static_cast<std::uint32_t>(message.size())));
  std::copy(message.begin(), message.end(), framed.begin() + kLengthBytes);
  return framed;
}

std::optional<std::span<const std::byte>> take_frame(std::span<const std::byte>& received,
                                                     std::uint32_t max_bytes) {
  if (received.size() < kLengthBytes) return {};
  const std::uint32_t length = __builtin_bswap32(load_number<std::uint32_t>(received.data()));
  check_length(length, max_bytes);
  if (!fits(kLengthBytes, length, received.size())) return {};
  const auto message = received.subspan(kLengthBytes, length);
  received = received.subspan(kLengthBytes + length);
  return message;
}

}  // namespace keg::torsh
