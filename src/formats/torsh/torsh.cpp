#include "formats/torsh/torsh.hpp"

#include "codec/gzip.hpp"
#include "engine/write.hpp"
#include "formats/typed.hpp"

namespace keg::formats::torsh {
namespace {

using serial::TorshTrailer;
using wire::Oxicode;

constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";
// A trailer has at least a rank, a name's length, a device and an element size. The most leaves room for 64
// sizes and a name of over 3,000 bytes.
constexpr std::uint64_t kShortestTrailer = 4;
constexpr std::uint64_t kLongestTrailer = 4096;

bool is_trailer_size(std::uint64_t size) { return size >= kShortestTrailer && size <= kLongestTrailer; }

struct Data {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Where the data lies, by the count that starts a tensor.
std::optional<Data> data_in(std::span<const std::byte> start) {
  Decoder<Oxicode> in(start);
  std::uint64_t size = 0;
  if (!in.try_read(size) || size >> 62 != 0) return {};
  return Data{in.position(), size};
}

bool is_plain(const io::Reader& reader, std::span<const std::byte> head) {
  const auto data = data_in(head);
  if (!data) return false;
  const std::uint64_t end = data->offset + data->size;
  if (!is_trailer_size(reader.size() - end)) return false;
  TorshTrailer trailer;
  if (!try_decode_into<Oxicode>(reader.read(end, reader.size() - end), trailer)) return false;
  try {
    serial::checked_type(trailer, data->size);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::optional<Data> data_in_gzip(std::span<const std::byte> gzip) {
  std::array<std::byte, 9> start{};
  return data_in(std::span(start).first(codec::gunzip_start(gzip, start)));
}

// Almost any first byte is a count that fits a file of a few KiB, so only its end tells it from a tensor.
bool is_other_small_gzip(const io::Reader& reader, std::uint64_t inflated_size) {
  constexpr std::uint64_t kSmall = 128 << 10;
  if (inflated_size > kSmall || reader.size() > kSmall) return false;
  const auto plain = std::make_shared<Bytes>(inflated_size);
  if (codec::gunzip_start(reader.read(0, reader.size()), *plain) != inflated_size) return false;
  return !is_plain(*io::memory_reader(reader.name(), {plain->data(), plain}, inflated_size), *plain);
}

bool recognise(const io::Reader& reader, std::string_view head) {
  if (is_plain(reader, as_bytes(head))) return true;
  const auto data = head.starts_with(kGzipMagic) ? data_in_gzip(as_bytes(head)) : std::nullopt;
  if (!data) return false;
  // gzip ends with the low 32 bits of the inflated size.
  const auto size = load_number<std::uint32_t>(reader.read(reader.size() - 4, 4).data());
  const auto trailer_size = static_cast<std::uint32_t>(size - data->offset - data->size);
  return is_trailer_size(trailer_size) &&
         !is_other_small_gzip(reader, data->offset + data->size + trailer_size);
}

// The type comes after the data, so all of it has to be inflated before anything can be said.
io::ReaderPtr inflated(const io::Reader& reader, const Limits& limits) {
  const Bytes copy = reader.memory() != nullptr ? Bytes() : reader.read(0, reader.size());
  const std::span gzip(reader.memory() != nullptr ? reader.memory() : copy.data(), reader.size());
  std::uint64_t most = gzip.size() + std::min(limits.max_inflated_bytes, ~std::uint64_t{0} - gzip.size());
  if (const auto data = data_in_gzip(gzip)) {
    if (data->size > most) {
      reader.fail(Code::kLimit,
                  "the tensor inflates to {} bytes, more than {} (the limit max_inflated_bytes)", data->size,
                  limits.max_inflated_bytes);
    }
    most = std::min(most, data->offset + data->size + kLongestTrailer);
  } else {
    most = std::min(most, kLongestTrailer);
  }
  try {
    const auto plain = std::make_shared<Bytes>(codec::gunzip(gzip, most, most));
    return io::memory_reader(reader.name(), {plain->data(), plain}, plain->size());
  } catch (const Error& error) {
    reader.fail(error.code(), "{}", error.what());
  }
}

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  // A plain tensor of 31 bytes can begin as gzip does.
  const Bytes head = reader->read(0, std::min<std::uint64_t>(reader->size(), kHeadBytes));
  const bool is_gzip = as_text(head).starts_with(kGzipMagic) && !is_plain(*reader, head);
  TypedReader in(is_gzip ? inflated(*reader, options.limits) : reader, options.limits);

  std::uint64_t size = 0;
  TorshTrailer trailer;
  in.read<Oxicode>("the data's length", size);
  auto blob = in.blob("", size);
  in.read<Oxicode>("the tensor's description", trailer);
  in.expect_end("the tensor");
  if (is_gzip)
    blob->stored = std::make_unique<engine::Blob::Stored>(engine::Blob::Stored{"gzip", reader->size(), true});
  serial::TensorType type = in.checked("", [&] { return serial::checked_type(trailer, size); });
  auto index = std::make_unique<Index>(typed_tensor(std::move(blob), std::move(type)));
  index->has_checksum = is_gzip;
  return index;
}

class GzipTarget final : public io::Target {
 public:
  explicit GzipTarget(io::Target& output) : output_(output) {}

  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    gzipper_.add(bytes, ready_);
    pass_on();
  }

  void finish() {
    gzipper_.finish(ready_);
    pass_on();
  }

 private:
  void pass_on() {
    if (!ready_.empty()) output_.write(written_, ready_);
    written_ += ready_.size();
    ready_.clear();
  }

  io::Target& output_;
  codec::Gzipper gzipper_;
  Bytes ready_;
  std::uint64_t written_ = 0;
};

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  if (options.compression == Compression::kZstd) {
    fail(Code::kUnsupported, "torsh cannot be compressed with zstd: the compression \"auto\" gives gzip");
  }
  const Tensor tensor = only_tensor(
      tree, options, {.format = kFormat.name, .objection = objects_to_dtype(serial::torsh_trailer)});
  const Bytes trailer = encode<Oxicode>(serial::torsh_trailer(tensor));
  if (!is_trailer_size(trailer.size())) {
    fail(Code::kLimit, "the tensor's description takes {} bytes, more than {}", trailer.size(),
         kLongestTrailer);
  }
  engine::Layout layout;
  layout.add(encode<Oxicode>(tensor.byte_size()));
  layout.add(tensor);
  layout.add(trailer);
  HeaderBudget(options.limits).spend(layout.end() - tensor.byte_size());
  if (options.compression == Compression::kNone) return engine::write(layout, target(), options);

  if (layout.end() > options.limits.max_inflated_bytes) {
    fail(Code::kLimit, "the tensor would inflate to {} bytes, more than {} (the limit max_inflated_bytes)",
         layout.end(), options.limits.max_inflated_bytes);
  }
  GzipTarget gzip(target());
  engine::write(layout, gzip, options);
  gzip.finish();
}

}  // namespace

const Format kFormat{.name = "torsh",
                     .extensions = {".torsh"},
                     .recognise = recognise,
                     .open = open,
                     .write = write,
                     .compresses = true};

}  // namespace keg::formats::torsh
