#include "engine/blob.hpp"

#include <utility>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"

namespace keg::engine {
namespace {

std::string tensor_called(std::string_view name) {
  return name.empty() ? "the tensor" : "tensor " + quote(name);
}

}  // namespace

// Each link of a chain of deltas owns the next. The outermost destructor takes them in a loop, since there
// may be more of them than the stack has room for.
Blob::~Blob() {
  thread_local std::unique_ptr<const Base>* handed_over = nullptr;
  if (!base) return;
  if (handed_over != nullptr && !*handed_over) {
    *handed_over = std::move(base);
    return;
  }
  auto* const outer = std::exchange(handed_over, &base);
  while (base) std::exchange(base, nullptr).reset();
  handed_over = outer;
}

const Blob* Blob::below() const {
  return base && base->tensor ? Tensor::Impl::of(*base->tensor).blob.get() : nullptr;
}

std::optional<std::uint64_t> Blob::plain_offset() const {
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i].codec != codec::Id::kRaw || chunks[i].offset != chunks[0].offset + i * kChunkBytes)
      return {};
  }
  return chunks.empty() ? offset : chunks[0].offset;
}

void Blob::check(const Chunk& chunk, const std::byte* stored) const {
  if (const std::uint32_t found = codec::crc32c({stored, chunk.size}); !codec::agree(found, chunk.crc)) {
    fail(Code::kCorrupt, fmt::format("damaged at offset {}: expected crc32c {:#010x}, found {:#010x}",
                                     chunk.offset, chunk.crc, found));
  }
}

void Blob::fail(Code code, std::string_view problem) const {
  reader->fail(code, "{}: {}", tensor_called(name), problem);
}

std::shared_ptr<Blob> make_blob(io::ReaderPtr reader, std::string name, std::uint64_t offset,
                                std::uint64_t size) {
  if (!fits(offset, size, reader->size())) reader->expect(offset, size, tensor_called(name));
  auto blob = std::make_shared<Blob>();
  blob->reader = std::move(reader);
  blob->name = std::move(name);
  blob->offset = offset;
  blob->size = size;
  return blob;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand the blob over
Tensor lazy_tensor(std::shared_ptr<Blob> blob, DType dtype, Shape shape, View view) {
  Tensor tensor;
  try {
    tensor = Tensor::Impl::make({.dtype = dtype,
                                 .shape = std::move(shape),
                                 .strides = std::move(view.strides),
                                 .big_endian = view.big_endian,
                                 .blob = blob,
                                 .offset = view.offset,
                                 .attributes = std::move(view.attributes)});
  } catch (const Error& error) {
    blob->fail(error.code() == Code::kLimit ? Code::kLimit : Code::kCorrupt, error.what());
  }
  const auto [lowest, highest] = tensor.is_dense()
                                     ? std::pair<std::int64_t, std::int64_t>(0, tensor.byte_size())
                                     : Runs(tensor).extent();
  if (tensor.byte_size() != 0 &&
      (static_cast<std::uint64_t>(-lowest) > view.offset || !fits(view.offset, highest, blob->size))) {
    blob->fail(Code::kCorrupt,
               fmt::format("{} with strides {} from byte {} does not fit in its {} bytes of data",
                           describe(tensor), to_string(tensor.strides()), view.offset, blob->size));
  }
  return tensor;
}

}  // namespace keg::engine
