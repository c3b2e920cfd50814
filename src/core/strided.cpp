#include "core/strided.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "core/footprint.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"

namespace keg {
namespace {

static_assert(std::endian::native == std::endian::little, "tensorkeg runs on little-endian CPUs only");

struct Tile {
  std::byte* strided;
  std::byte* dense;
  std::uint64_t run;
  std::uint64_t columns;
  std::int64_t column_stride;
  std::uint64_t rows;
  std::int64_t row_stride;
};

// Goes down each column in turn: in a transposed tensor, the rows of a tile share cache lines.
template <bool kGather, std::size_t kRun>
void copy_tile(const Tile tile) {
  const std::size_t run = kRun != 0 ? kRun : tile.run;
  for (std::uint64_t column = 0; column < tile.columns; ++column) {
    for (std::uint64_t row = 0; row < tile.rows; ++row) {
      std::byte* strided = tile.strided + static_cast<std::int64_t>(column) * tile.column_stride +
                           static_cast<std::int64_t>(row) * tile.row_stride;
      std::byte* dense = tile.dense + (row * tile.columns + column) * run;
      std::memcpy(kGather ? dense : strided, kGather ? strided : dense, run);
    }
  }
}

template <bool kGather>
void copy_tile(const Tile& tile) {
  switch (tile.run) {
    case 1:
      return copy_tile<kGather, 1>(tile);
    case 2:
      return copy_tile<kGather, 2>(tile);
    case 4:
      return copy_tile<kGather, 4>(tile);
    case 8:
      return copy_tile<kGather, 8>(tile);
    default:
      return copy_tile<kGather, 0>(tile);
  }
}

}  // namespace

Runs::Runs(const Tensor& tensor) : Runs(tensor.dtype(), tensor.shape(), Tensor::Impl::of(tensor).strides) {}

Runs::Runs(DType dtype, const Shape& shape, const Shape& strides) {
  run_ = dense_size(dtype, shape).value();
  highest_ = static_cast<std::int64_t>(run_);
  if (strides.empty() || run_ == 0) return;

  std::size_t outer = shape.size();
  std::int64_t elements = 1;
  while (outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == elements)) elements *= shape[--outer];
  if (outer == 0) return;

  const auto to_bytes = [&](std::int64_t count) {
    const std::int64_t block = dtype.block_elements();
    if (count % block != 0) {
      fail(Code::kInvalidArgument, "{} is stored in blocks of {} elements, which a view cannot split",
           dtype.name(), block);
    }
    return static_cast<__int128_t>(count / block) * dtype.block_bytes();
  };
  run_ = static_cast<std::uint64_t>(to_bytes(elements));
  highest_ = static_cast<std::int64_t>(run_);
  for (std::size_t i = outer; i-- > 0;) {
    if (shape[i] == 1) continue;
    const __int128_t stride = to_bytes(strides[i]);
    const __int128_t room = (std::int64_t{1} << 62) - (highest_ - lowest_);
    if ((stride < 0 ? -stride : stride) > room / (shape[i] - 1)) {
      fail(Code::kInvalidArgument, "strides {} reach outside any memory", to_string(strides));
    }
    (stride < 0 ? lowest_ : highest_) += static_cast<std::int64_t>(stride) * (shape[i] - 1);
    if (!axes_.empty() && stride == static_cast<__int128_t>(axes_.back().stride) * axes_.back().count) {
      axes_.back().count *= shape[i];
    } else {
      axes_.push_back({static_cast<std::uint64_t>(shape[i]), static_cast<std::int64_t>(stride)});
    }
  }
}

bool Runs::ascends() const {
  auto reach = static_cast<std::int64_t>(run_);
  for (const Axis& axis : axes_) {
    if (axis.stride < reach) return false;
    reach += axis.stride * static_cast<std::int64_t>(axis.count - 1);
  }
  return true;
}

std::int64_t Runs::offset_of(std::uint64_t position) const {
  if (axes_.empty()) return static_cast<std::int64_t>(position);
  auto offset = static_cast<std::int64_t>(position % run_);
  position /= run_;
  for (const Axis& axis : axes_) {
    offset += static_cast<std::int64_t>(position % axis.count) * axis.stride;
    position /= axis.count;
  }
  return offset;
}

std::uint64_t Runs::position_at(std::int64_t offset) const {
  assert(ascends());
  if (offset <= 0) return 0;
  auto rest = static_cast<std::uint64_t>(offset);
  std::uint64_t runs = 0;
  for (std::size_t i = axes_.size(); i-- > 0;) {
    const std::uint64_t index = std::min(rest / axes_[i].stride, axes_[i].count - 1);
    rest -= index * axes_[i].stride;
    runs = runs * axes_[i].count + index;
  }
  return runs * run_ + std::min(rest, run_);
}

template <bool kGather>
void Runs::copy(std::byte* base, std::int64_t base_offset, std::uint64_t position, std::byte* dense,
                std::uint64_t size) const {
  constexpr std::uint64_t kTileRows = 16;
  while (size > 0) {
    Tile tile{base + (offset_of(position) - base_offset), dense, run_, 1, 0, 1, 0};
    if (axes_.empty() || position % run_ != 0 || size < run_) {
      tile.run = std::min(size, run_ - position % run_);
    } else {
      const Axis columns = axes_[0];
      const std::uint64_t index = position / run_;
      tile.columns = std::min(size / run_, columns.count - index % columns.count);
      tile.column_stride = columns.stride;
      if (axes_.size() > 1 && tile.columns == columns.count) {
        const Axis rows = axes_[1];
        const bool transposed = std::abs(rows.stride) < std::abs(columns.stride);
        tile.rows = std::min({size / run_ / columns.count, rows.count - index / columns.count % rows.count,
                              transposed || columns.count < kTileRows ? kTileRows : 1});
        tile.row_stride = rows.stride;
      }
    }
    copy_tile<kGather>(tile);
    const std::uint64_t copied = tile.run * tile.columns * tile.rows;
    position += copied;
    dense += copied;
    size -= copied;
  }
}

void Runs::gather(const std::byte* base, std::uint64_t position, std::span<std::byte> out,
                  std::int64_t base_offset) const {
  copy<true>(const_cast<std::byte*>(base), base_offset, position, out.data(), out.size());
}

void Runs::scatter(std::byte* base, std::uint64_t position, std::span<const std::byte> in) const {
  copy<false>(base, 0, position, const_cast<std::byte*>(in.data()), in.size());
}

void swap_bytes(std::span<std::byte> bytes, std::size_t unit) {
  for (std::size_t at = 0; at + unit <= bytes.size(); at += unit) {
    std::reverse(bytes.data() + at, bytes.data() + at + unit);
  }
}

void copy_out(const Tensor& from, std::uint64_t position, std::span<std::byte> out) {
  const Runs runs(from);
  if (!Tensor::Impl::of(from).big_endian) return runs.gather(from.data(), position, out);
  const std::size_t unit = from.dtype().alignment();
  while (!out.empty()) {
    const std::size_t skipped = position % unit;
    const bool ragged = skipped != 0 || out.size() < unit;
    std::byte one[sizeof(double)];
    const std::span<std::byte> whole = ragged ? std::span(one, unit) : out.first(out.size() / unit * unit);
    runs.gather(from.data(), position - skipped, whole);
    swap_bytes(whole, unit);
    const std::size_t size = std::min(whole.size() - skipped, out.size());
    if (ragged) std::memcpy(out.data(), one + skipped, size);
    position += size;
    out = out.subspan(size);
  }
}

void copy_elements(const Tensor& from, const Tensor& to) {
  assert(from.dtype() == to.dtype() && from.shape() == to.shape() &&
         !footprint(from).overlaps(footprint(to)));
  const std::uint64_t size = from.byte_size();
  if (to.is_dense()) return copy_out(from, 0, {to.data(), size});
  const Runs runs(to);
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size, 256 << 10));
  for (std::uint64_t position = 0; position < size; position += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size - position));
    copy_out(from, position, piece);
    if (Tensor::Impl::of(to).big_endian) swap_bytes(piece, to.dtype().alignment());
    runs.scatter(to.data(), position, piece);
  }
}

}  // namespace keg
