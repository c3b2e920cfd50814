#include <algorithm>
#include <utility>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/cancel.hpp"
#include "formats/tfrs/header.hpp"
#include "formats/tfrs/meta.hpp"
#include "formats/tfrs/tfrs.hpp"
#include "io/descriptor.hpp"
#include "io/memory.hpp"
#include "io/spool.hpp"
#include "tensorkeg/tfrs.hpp"

namespace keg::tfrs {

namespace format = formats::tfrs;

class Reader::Impl {
 public:
  Impl(io::ReadSome read_some, ReaderOptions options, std::string name)
      : read_some_(std::move(read_some)),
        options_(std::move(options)),
        input_(io::memory_reader(std::move(name), {}, 0)) {}

  std::optional<Record> next() {
    if (offset_ != record_start_ + marker_.size()) {
      input_->fail(Code::kIo, "cannot read: an earlier call failed in mid-record");
    }
    const CancelScope scope(options_.cancelled);
    if (!take_marker()) return {};
    if (const std::string marker = std::exchange(marker_, {}); marker != format::kMagic) unexpected(marker);

    std::array<std::byte, format::kHeaderBytes> bytes;
    read(bytes, "header");
    const auto header = decode<format::Header, format::Packed>(bytes);
    serial::TensorType type = naming_the_record([&] { return format::checked_type(header); });
    expect_within(header.byte_size, options_.max_bytes, "data", "max_bytes");
    const std::shared_ptr<std::byte> data =
        naming_the_record([&] { return io::allocate({&header.byte_size, 1})[0]; });
    const bool checks = options_.verify && header.crc != 0;
    std::uint32_t crc = 0;
    for (std::uint64_t at = 0; at < header.byte_size; at += kPieceBytes) {
      const std::span piece(data.get() + at, std::min(kPieceBytes, header.byte_size - at));
      read(piece, "data");
      if (checks) crc = codec::crc32(piece, crc);
    }
    const std::optional<std::string> json = options_.wait_for_meta ? take_meta() : std::nullopt;

    // The input is in step again, whatever is wrong with this record.
    record_start_ = offset_ - marker_.size();
    const std::uint64_t number = count_++;
    Record record;
    if (json) {
      format::Meta meta =
          format::parse_meta(*json, *input_, fmt::format("the META of record {}", number), options_.limits);
      record.name = meta.name;
      format::to_attributes(std::move(meta), record.name.has_value(), type.attributes);
    }
    if (checks && !codec::agree(crc, header.crc)) {
      input_->fail(Code::kCorrupt, "record {}{}: damaged: expected crc32 {:#010x}, found {:#010x}", number,
                   record.name ? ", tensor " + quote(*record.name) : "", header.crc, crc);
    }
    record.tensor = Tensor::share(data, data.get(), type.dtype, std::move(type.shape))
                        .with_attributes(std::move(type.attributes));
    return record;
  }

 private:
  // A piece is still in the second-level cache when it is checked.
  static constexpr std::uint64_t kPieceBytes = 256 << 10;

  template <class Work>
  std::invoke_result_t<Work> naming_the_record(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      input_->fail(error.code(), "record {}: {}", count_, error.what());
    }
  }

  void expect_within(std::uint64_t size, std::uint64_t most, std::string_view part,
                     std::string_view limit) const {
    if (size <= most) return;
    input_->fail(Code::kLimit, "the {} of record {} takes {} bytes, more than {} (the limit {})", part,
                 count_, size, most, limit);
  }

  [[noreturn]] void unexpected(std::string_view marker) const {
    const bool is_unawaited = marker == format::kMetaMagic && count_ != 0 && !options_.wait_for_meta;
    input_->fail(Code::kCorrupt, "expected a TFRS record at offset {}, found {}{}", offset_ - marker.size(),
                 quote(marker), is_unawaited ? ": turn on the option wait_for_meta" : "");
  }

  [[noreturn]] void cut_off(std::string_view part) const {
    input_->fail(Code::kTruncated, "cut off at offset {}, in the {} of record {}", offset_, part, count_);
  }

  std::size_t read_some(std::span<std::byte> out) {
    check_cancelled();
    const std::size_t got = read_some_(out);
    offset_ += got;
    return got;
  }

  void read(std::span<std::byte> out, std::string_view part) {
    while (!out.empty()) {
      const std::size_t got = read_some(out);
      if (got == 0) cut_off(part);
      out = out.subspan(got);
    }
  }

  // Makes `marker_` whole. Returns false if the input ends before it.
  bool take_marker() {
    std::array<std::byte, format::kMagic.size()> bytes;
    while (marker_.size() < bytes.size()) {
      const std::size_t got = read_some(std::span(bytes).subspan(marker_.size()));
      if (got == 0 && marker_.empty()) return false;
      if (got == 0) cut_off("framing");
      marker_ += as_text(std::span(bytes).subspan(marker_.size(), got));
    }
    return true;
  }

  std::optional<std::string> take_meta() {
    if (!take_marker() || marker_ == format::kMagic) return {};
    // It may be a damaged META, without which the record would lose its name.
    if (const std::string marker = std::exchange(marker_, {}); marker != format::kMetaMagic)
      unexpected(marker);
    std::uint32_t size = 0;
    read(std::as_writable_bytes(std::span(&size, 1)), "META");
    expect_within(size, options_.limits.max_header_bytes, "META", "max_header_bytes");
    // It grows as the bytes come, so that a false size costs nothing.
    std::string json;
    for (std::size_t done = 0; done < size; done = json.size()) {
      json.resize(std::min<std::uint64_t>(size, done + kPieceBytes));
      read(std::as_writable_bytes(std::span(json).subspan(done)), "META");
    }
    return json;
  }

  io::ReadSome read_some_;
  ReaderOptions options_;
  io::ReaderPtr input_;  // it has no bytes, and only names the input
  std::string marker_;   // what has been taken of the next section's first four bytes
  std::uint64_t offset_ = 0;
  std::uint64_t record_start_ = 0;
  std::uint64_t count_ = 0;
};

Reader::Reader(Descriptor input, ReaderOptions options, std::string name) {
  auto read_some = [input, name](std::span<std::byte> out) { return io::read_some(input.fd, out, name); };
  impl_ = std::make_unique<Impl>(std::move(read_some), std::move(options), std::move(name));
}

Reader::Reader(std::istream& input, ReaderOptions options, std::string name) {
  io::ReadSome read_some = io::stream_reading(input, name);
  impl_ = std::make_unique<Impl>(std::move(read_some), std::move(options), std::move(name));
}

Reader::Reader(Reader&& other) noexcept = default;
Reader& Reader::operator=(Reader&& other) noexcept = default;
Reader::~Reader() = default;

std::optional<Record> Reader::next() { return impl_->next(); }

struct Writer::Impl {
  std::function<std::unique_ptr<io::Target>(const std::string& name)> open;
  WriteOptions options;
  std::string name;
  bool is_in_mid_record = false;
};

Writer::Writer(Descriptor output, WriteOptions options, std::string name)
    : impl_(new Impl{[output](const std::string& called) { return io::descriptor_target(output.fd, called); },
                     std::move(options), std::move(name)}) {}

Writer::Writer(std::ostream& output, WriteOptions options, std::string name)
    : impl_(new Impl{[&output](const std::string& called) { return io::stream_target(output, called); },
                     std::move(options), std::move(name)}) {}

Writer::Writer(Writer&& other) noexcept = default;
Writer& Writer::operator=(Writer&& other) noexcept = default;
Writer::~Writer() = default;

void Writer::write(const Tensor& tensor, const std::optional<std::string>& name) {
  Impl& impl = *impl_;
  if (impl.is_in_mid_record) {
    fail(Code::kIo, "{}: cannot write: an earlier call failed in mid-record", printable(impl.name));
  }
  const CancelScope scope(impl.options.cancelled);
  std::unique_ptr<io::Target> target;
  try {
    format::kFormat.write(name ? Value(Map{{*name, tensor}}) : tensor, impl.options, [&]() -> io::Target& {
      impl.is_in_mid_record = true;
      if (!target) target = impl.open(impl.name);
      return *target;
    });
  } catch (const Error& error) {
    if (impl.is_in_mid_record) throw;
    fail(error.code(), "{}: {}", printable(impl.name), error.what());
  }
  target->commit();
  impl.is_in_mid_record = false;
}

}  // namespace keg::tfrs
