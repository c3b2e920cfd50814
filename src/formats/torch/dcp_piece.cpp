#include "formats/torch/dcp_piece.hpp"

#include <zstd.h>
#include <zstd_errors.h>

#include <mutex>

#include "core/cancel.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "formats/torch/torch.hpp"
#include "io/cursor.hpp"

namespace keg::formats::torch {
namespace {

// Part of a file, as an input of its own.
class Window final : public io::Reader {
 public:
  Window(io::ReaderPtr file, const DcpPiece& piece)
      : Reader(file->name(), piece.length), file_(std::move(file)), start_(piece.start) {}

  std::optional<io::FileId> file_id() const override { return file_->file_id(); }
  void expect_unchanged() const override { file_->expect_unchanged(); }
  bool is_remote() const override { return file_->is_remote(); }
  bool is_far() const override { return file_->is_far(); }
  std::optional<io::Audience> audience() const override { return file_->audience(); }
  // A header that is read ahead as far as a store calls for would miss what was fetched for it.
  Access access(std::uint64_t /*offset*/, std::uint64_t size) const override {
    return size != 0 && is_remote() ? Access::kLarge : Access::kPieces;
  }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    file_->read(start_ + offset, out);
  }

  io::ReaderPtr file_;
  std::uint64_t start_;
};

// Null if it comes to more than `most` bytes. The frames do not state their size.
io::ReaderPtr decompressed(const io::Reader& stored, std::uint64_t most, bool is_expected) {
  constexpr std::uint64_t kStep = 1 << 20;
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  const auto bytes = std::make_shared<Bytes>();
  if (is_expected) bytes->reserve(most + 1);
  io::Cursor cursor(stored);
  ZSTD_inBuffer in{};
  ZSTD_outBuffer out{};
  for (std::size_t unfinished = 1; unfinished != 0 || in.pos < in.size || cursor.remaining() != 0;) {
    check_cancelled_at_times();
    if (in.pos == in.size && cursor.remaining() != 0) {
      const std::span<const std::byte> next = cursor.bytes(std::min(cursor.remaining(), 4 * kStep));
      in = {next.data(), next.size(), 0};
    }
    if (out.pos == out.size) {
      bytes->resize(out.pos + std::min({out.pos + 4096, kStep, most - out.pos}) + 1);
      out = {bytes->data(), bytes->size(), out.pos};
    }
    const std::pair before(in.pos, out.pos);
    unfinished = ZSTD_decompressStream(context.get(), &out, &in);
    if (ZSTD_getErrorCode(unfinished) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (ZSTD_isError(unfinished) || (unfinished != 0 && before == std::pair(in.pos, out.pos)))
      stored.fail(Code::kCorrupt, "its zstd stream is damaged");
    if (out.pos > most) return nullptr;
  }
  return io::memory_reader(stored.name(), {bytes->data(), bytes}, out.pos);
}

Value tree_in(const io::ReaderPtr& saved, const Limits& limits) {
  return kTorch.open(saved, {.limits = limits})->take_tree();
}

// Runs `open`, and puts the item and the piece into its errors.
template <class Open>
auto naming(const io::Reader& file, const std::string& name, const DcpPiece& piece, const Open& open) try {
  return open();
} catch (const Error& error) {
  const Code code = error.code();
  if (code != Code::kCorrupt && code != Code::kTruncated && code != Code::kUnsupported &&
      code != Code::kLimit)
    throw;
  file.expect_unchanged();
  std::string_view problem = error.what();
  if (const std::string start = printable(file.name()) + ": "; problem.starts_with(start))
    problem.remove_prefix(start.size());
  // The file is known to be long enough.
  if (code == Code::kTruncated) problem = "it is not a whole file of torch.save";
  file.fail(code == Code::kTruncated ? Code::kCorrupt : code, "{}: in the piece of {} bytes at offset {}: {}",
            quote(name), piece.length, piece.start, problem);
}

// What the metadata says that a piece is.
struct Promise {
  io::ReaderPtr file;
  std::string name;
  DcpPiece piece;
  DType dtype;
  std::shared_ptr<const Attributes> attributes;
  Limits limits;

  [[nodiscard]] Tensor tensor_in(const io::ReaderPtr& saved) const {
    const Value tree = tree_in(saved, limits);
    const Value& value = unwrap(tree);
    if (!value.is_tensor() && tree.kind() == Value::Kind::kRecord)
      saved->fail(Code::kUnsupported, "it is a {}, not a plain tensor", printable(tree.as_record().type));
    if (!value.is_tensor()) saved->fail(Code::kCorrupt, "it is a {}, not a tensor", to_string(value.kind()));
    const Tensor& tensor = value.as_tensor();
    if (tensor.dtype() != dtype || tensor.shape() != piece.shape || !tensor.is_lazy() ||
        tensor.attributes().dtype_spelling != attributes->dtype_spelling) {
      saved->fail(Code::kCorrupt, "expected {} {}, found {}. The files may come from different saves",
                  dtype.name(), to_string(piece.shape), describe(tensor));
    }
    return tensor;
  }
};

// Finds the tensor in its piece when it is first read.
class PlainPiece {
 public:
  explicit PlainPiece(Promise promise) : promise_(std::move(promise)) {}

  void read(std::uint64_t offset, std::span<std::byte> out, bool verify) {
    const Tensor found = tensor();
    const engine::Range range{&found, offset, out.size(), out.data()};
    engine::Control serial;
    engine::read_ranges({&range, 1}, verify, serial, true);
    // torch saves over its files in place, and a piece of the new save passes every other check.
    promise_.file->expect_unchanged();
  }

 private:
  Tensor tensor() {
    const std::unique_lock lock = mutex_.lock_unless_cancelled();
    if (mutex_.was_abandoned()) std::construct_at(&tensor_);
    if (!tensor_) tensor_ = naming(*promise_.file, promise_.name, promise_.piece, [&] { return open(); });
    return *tensor_;
  }

  [[nodiscard]] Tensor open() const {
    // All but the tensor's bytes lies at the two ends, in about 1,500 bytes.
    constexpr std::uint64_t kEnd = 8 << 10;
    const DcpPiece& piece = promise_.piece;
    const bool is_small = piece.length <= 8 * kEnd;
    io::Prefetched ends;
    ends.fetch(*promise_.file, piece.start, is_small ? piece.length : kEnd);
    if (!is_small) ends.fetch(*promise_.file, piece.start + piece.length - kEnd, kEnd);

    const Tensor tensor = promise_.tensor_in(std::make_shared<Window>(promise_.file, piece));
    engine::Blob& blob = *Tensor::Impl::of(tensor).blob;
    blob.name = promise_.name;
    // So that messages give offsets in the file.
    if (dynamic_cast<const Window*>(blob.reader.get()) != nullptr) {
      blob.reader = promise_.file;
      blob.offset += piece.start;
    }
    return engine::streamable(tensor);
  }

  Promise promise_;
  io::Mutex mutex_;
  std::optional<Tensor> tensor_;
};

void read_compressed(const Promise& promise, std::span<std::byte> out, bool verify) {
  constexpr std::uint64_t kMostFraming = 1 << 20;
  naming(*promise.file, promise.name, promise.piece, [&] {
    const Window stored(promise.file, promise.piece);
    const io::ReaderPtr saved = decompressed(stored, out.size() + kMostFraming, true);
    if (!saved) stored.fail(Code::kCorrupt, "it holds far more than the tensor's {} bytes", out.size());
    const Tensor tensor = engine::streamable(promise.tensor_in(saved));
    const engine::Range range{&tensor, 0, out.size(), out.data()};
    engine::Control serial;
    engine::read_ranges({&range, 1}, verify, serial, true);
  });
  promise.file->expect_unchanged();
}

std::shared_ptr<const Attributes> attributes_of(const ScalarType& type) {
  return share_attributes(
      {.framework = Framework::kTorch,
       .dtype_spelling = type.id == DType::kOpaque ? fmt::format("torch.{}", type.name) : ""});
}

std::uint64_t bytes_in_memory(const Value& value) {
  std::uint64_t bytes = 0;
  switch (value.kind()) {
    case Value::Kind::kString:
      return value.as_string().size();
    case Value::Kind::kBytes:
      return value.as_bytes().size();
    case Value::Kind::kInt:
      return value.is_big_int() ? value.as_big_int().size() : 0;
    case Value::Kind::kTensor: {
      // A NumPy array is taken out of its pickle.
      const engine::Blob* blob = Tensor::Impl::of(value.as_tensor()).blob.get();
      return blob == nullptr || blob->reader->memory() != nullptr ? value.as_tensor().byte_size() : 0;
    }
    case Value::Kind::kList:
    case Value::Kind::kTuple:
      for (const Value& item : value.as_list()) bytes += bytes_in_memory(item);
      return bytes;
    case Value::Kind::kMap:
      for (const auto& [key, item] : value.as_map())
        bytes += (key.is_int() ? 0 : key.text().size()) + bytes_in_memory(item);
      return bytes;
    case Value::Kind::kRecord: {
      const Record& record = value.as_record();
      return record.type.size() + bytes_in_memory(record.value) + bytes_in_memory(record.extra);
    }
    default:
      return 0;
  }
}

}  // namespace

Shape in_our_elements(const ScalarType& type, Shape numbers, bool is_offset) {
  if (type.id != DType::kF4E2M1FN) return numbers;
  if (numbers.empty()) numbers.push_back(is_offset ? 0 : 1);
  // One that is too large stays too large.
  numbers.back() = 2 * std::min(numbers.back(), (std::int64_t{1} << 62) - 1);
  return numbers;
}

Tensor lazy_dcp_piece(const io::ReaderPtr& file, const DcpItem& item, const DcpPiece& piece,
                      const Limits& limits) {
  const ScalarType& type = *item.type;
  const auto attributes = attributes_of(type);
  Promise promise{file, item.name, piece, type.dtype(), attributes, limits};
  const Shape shape = promise.piece.shape = in_our_elements(type, piece.shape);
  const std::optional<std::uint64_t> size = dense_size(type.dtype(), shape);
  // zstd's smallest block, of 4 bytes, gives 128 KiB.
  constexpr std::uint64_t kBestZstdRatio = 32 << 10;
  if (!size || *size / (piece.is_zstd ? kBestZstdRatio : 1) > piece.length) {
    file->fail(Code::kCorrupt, "{}: the piece of {} bytes at offset {} cannot hold {} {}", quote(item.name),
               piece.length, piece.start, type.dtype().name(), to_string(shape));
  }

  engine::Derivation derivation{.inputs = {engine::stored_bytes(file, piece.start, piece.length)},
                                .make = {},
                                .is_whole = piece.is_zstd};
  if (piece.is_zstd) {
    derivation.make = [promise = std::move(promise)](std::uint64_t /*offset*/, std::span<std::byte> out,
                                                     bool verify) { read_compressed(promise, out, verify); };
  } else {
    derivation.make = std::bind_front(&PlainPiece::read, std::make_shared<PlainPiece>(std::move(promise)));
  }
  auto blob = engine::derived_blob(std::move(derivation), item.name, *size);
  blob->stored = std::make_unique<engine::Blob::Stored>(
      engine::Blob::Stored{piece.is_zstd ? "zstd" : "raw", piece.is_zstd ? piece.length : *size, true});
  return engine::lazy_tensor(std::move(blob), type.dtype(), shape, {.attributes = attributes});
}

Tensor empty_dcp_tensor(const io::ReaderPtr& metadata, const DcpItem& item) {
  return engine::lazy_tensor(engine::make_blob(metadata, item.name, 0, 0), item.type->dtype(),
                             in_our_elements(*item.type, item.shape),
                             {.attributes = attributes_of(*item.type)});
}

Value read_dcp_value(const io::ReaderPtr& file, const DcpItem& item, Limits& limits) {
  const DcpPiece& piece = item.pieces.at(0);
  return naming(*file, item.name, piece, [&] {
    const auto spend = [&](std::optional<std::uint64_t> bytes) {
      if (!bytes || *bytes > limits.max_header_bytes)
        file->fail(Code::kLimit, "the values that are not tensors pass the limit max_header_bytes");
      limits.max_header_bytes -= *bytes;
    };
    io::ReaderPtr saved = std::make_shared<Window>(file, piece);
    if (piece.is_zstd) {
      saved = decompressed(*saved, std::min(limits.max_header_bytes, limits.max_inflated_bytes), false);
      spend(saved ? std::optional(saved->size()) : std::nullopt);
    }
    Value value = tree_in(saved, limits);
    spend(bytes_in_memory(value));
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (const auto& blob = Tensor::Impl::of(tensor).blob) blob->name = item.name.substr(0, 1024);
    });
    return value;
  });
}

}  // namespace keg::formats::torch
