#include "engine/cast.hpp"

#include <algorithm>
#include <cstring>

#include "codec/cast.hpp"
#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "io/memory.hpp"

namespace keg {
namespace engine {
namespace {

[[noreturn]] void refuse_cast(const Tensor& tensor, Code code, const std::string& problem) {
  if (tensor.is_lazy()) Tensor::Impl::of(tensor).blob->fail(code, problem);
  fail(code, "the {} tensor: {}", describe(tensor), problem);
}

// Makes any range of the bytes of a tensor in another dtype.
class Casting {
 public:
  Casting(const Tensor& source, DType to)
      : source_(streamable(source)),
        to_(to),
        cast_(source.dtype(), to),
        block_(source.dtype().block_elements()),
        block_bytes_(source.dtype().block_bytes()) {
    const Tensor::Impl& view = Tensor::Impl::of(source_);
    // A chunk is cast while it is in the L2 cache, unless small reads are dear or take in more than they
    // want.
    const bool is_cheap = source_.is_dense() && view.blob && !view.blob->derivation &&
                          !view.blob->reader->is_remote() && !is_far(source_);
    piece_ = is_cheap ? kChunkBytes : round_up(sizes().task, kChunkBytes);
    shift_ = source_.is_dense() ? view.offset : 0;
  }

  void operator()(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
    const std::uint64_t made_block = block_ * to_.block_bytes();
    const std::uint64_t end = offset + out.size();
    // Whole blocks, but for the last of a packed type.
    const std::uint64_t stop = std::min(divide_up(end, made_block) * block_bytes_, source_.byte_size());
    std::uint64_t block = offset / made_block;
    std::uint64_t position = block * block_bytes_;
    io::Buffer scratch;
    std::byte* const fetched = scratch.get(std::min(piece_, stop - position) + block_bytes_).data();
    Control serial;
    // Pieces end where the source's chunks do, so part of a block may be left for the next.
    for (std::uint64_t held = 0; position < stop;) {
      const std::uint64_t size = std::min(stop - position, piece_ - (shift_ + position) % piece_);
      const Range range{&source_, position, size, fetched + held};
      read_ranges({&range, 1}, verify, serial, true);
      position += size;
      held += size;
      const std::uint64_t blocks = position == stop ? divide_up(held, block_bytes_) : held / block_bytes_;
      convert(fetched, block, blocks, offset, out);
      block += blocks;
      held -= std::min(held, blocks * block_bytes_);
      std::memmove(fetched, fetched + blocks * block_bytes_, held);
    }
  }

 private:
  // Puts into `out`, which starts at byte `offset` of the result, whatever of these blocks falls in it.
  void convert(const std::byte* in, std::uint64_t block, std::uint64_t blocks, std::uint64_t offset,
               std::span<std::byte> out) const {
    const std::uint64_t made_block = block_ * to_.block_bytes();
    const std::uint64_t end = offset + out.size();
    while (blocks > 0) {
      const std::uint64_t at = block * made_block;
      const std::uint64_t whole = at < offset ? 0 : std::min(blocks, (end - at) / made_block);
      const std::uint64_t now = std::max<std::uint64_t>(whole, 1);
      std::byte edge[8 * codec::CastKernels::kGroup];
      const std::uint64_t count = std::min(now * block_, source_.element_count() - block * block_);
      if (const auto misfit = cast_.run(in, count, whole != 0 ? out.data() + (at - offset) : edge)) {
        refuse_cast(source_, Code::kMismatch,
                    fmt::format("element {} is {:g}, which is past the range of {}. Choose a wider dtype",
                                block * block_ + misfit->index, misfit->value, to_.name()));
      }
      if (whole == 0) {
        const std::uint64_t first = std::max(at, offset);
        std::memcpy(out.data() + (first - offset), edge + (first - at),
                    std::min(at + made_block, end) - first);
      }
      in += now * block_bytes_;
      block += now;
      blocks -= now;
    }
  }

  Tensor source_;
  DType to_;
  codec::Cast cast_;
  std::uint64_t block_;
  std::uint64_t block_bytes_;
  std::uint64_t piece_;
  std::uint64_t shift_;
};

}  // namespace

void expect_cast_target(DType dtype) {
  if (codec::Cast::gives(dtype)) return;
  fail(Code::kUnsupported,
       "tensors cannot be cast to {}: choose f64, f32, bf16, f16, f8_e4m3fn, f8_e4m3fnuz, f8_e5m2 or "
       "f8_e5m2fnuz",
       dtype.name());
}

}  // namespace engine

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  engine::expect_cast_target(dtype);
  if (!codec::Cast::takes(tensor.dtype())) {
    engine::refuse_cast(tensor, Code::kUnsupported,
                        fmt::format("{} cannot be cast to {}", tensor.dtype().name(), dtype.name()));
  }
  const std::optional<std::uint64_t> size = dense_size(dtype, tensor.shape());
  if (!size) engine::refuse_cast(tensor, Code::kLimit, "it would be too large as " + dtype.name());
  Attributes attributes = tensor.attributes();
  attributes.dtype_spelling.clear();
  const engine::Casting casting(tensor, dtype);
  if (!tensor.is_lazy()) {
    const Tensor result = Tensor::empty(dtype, tensor.shape());
    casting(0, {result.data(), *size}, true);
    return result.with_attributes(std::move(attributes));
  }
  auto blob = engine::derived_blob({.inputs = {tensor}, .make = casting, .stands_for_input = true},
                                   Tensor::Impl::of(tensor).blob->name, *size);
  return engine::lazy_tensor(std::move(blob), dtype, tensor.shape(),
                             {.attributes = share_attributes(std::move(attributes))});
}

}  // namespace keg
