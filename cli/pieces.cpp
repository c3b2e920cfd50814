#include "cli/pieces.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "tensorkeg/archive.hpp"
#include "tensorkeg/tasks.hpp"

namespace keg::cli {
namespace {

std::uint64_t divide_up(std::uint64_t size, std::uint64_t unit) { return (size + unit - 1) / unit; }

// A power of two, so that it is whole blocks of any other numeric type, and ends where a chunk does.
std::uint64_t elements_in(std::uint64_t bytes, DType dtype) {
  return std::bit_floor(std::max<std::uint64_t>(bytes / dtype.block_bytes(), 1)) * dtype.block_elements();
}

// Halves the tile along the dimension in which the tensor's elements lie furthest apart.
void halve(Shape& tile, const Shape& strides) {
  std::size_t widest = 0;
  for (std::size_t i = 1; i < tile.size(); ++i) {
    if (tile[i] > 1 && (tile[widest] == 1 || std::abs(strides[i]) > std::abs(strides[widest]))) widest = i;
  }
  tile[widest] -= tile[widest] / 2;
}

}  // namespace

Pieces::Pieces(const Tensor& a, const Tensor& b, std::uint64_t bytes)
    : elements_(std::min(elements_in(bytes, a.dtype()), elements_in(bytes, b.dtype()))) {
  const std::uint64_t total = a.element_count();
  if (total == 0) return;
  const std::uint64_t block = std::max(a.dtype().block_elements(), b.dtype().block_elements());
  const bool dense = a.is_dense() && b.is_dense();
  // A tile of a strided tensor may have to read much that lies between its rows, so tiles are larger.
  if (!dense) elements_ *= 8;
  // No slice may end inside a block, not even at the end of a packed tensor.
  if (total % block != 0 || (block > 1 && !dense)) elements_ = total;
  count_ = divide_up(total, elements_);
  if (dense || count_ == 1) return;

  tile_ = a.shape();
  const Shape strides[] = {a.strides(), b.strides()};
  const std::uint64_t most = elements_;
  for (std::size_t turn = 0; turn == 0 || elements_ > most; ++turn) {
    halve(tile_, strides[turn % 2]);
    elements_ = count_ = 1;
    for (std::size_t i = 0; i < tile_.size(); ++i) {
      elements_ *= tile_[i];
      count_ *= divide_up(a.shape()[i], tile_[i]);
    }
  }
}

Tensor Pieces::piece(const Tensor& tensor, std::uint64_t number) const {
  if (count_ == 1) return tensor;
  if (tile_.empty()) {
    return tensor.reshape({static_cast<std::int64_t>(tensor.element_count())})
        .slice({{number * elements_, (number + 1) * elements_}});
  }
  std::vector<Slice> slices(tile_.size());
  for (std::size_t i = tile_.size(); i-- > 0;) {
    const std::uint64_t across = divide_up(tensor.shape()[i], tile_[i]);
    slices[i] = {number % across * tile_[i], (number % across + 1) * tile_[i]};
    number /= across;
  }
  return tensor.slice(slices);
}

const std::byte* PieceBuffer::read(const Tensor& piece) {
  if (memory_.byte_size() < piece.byte_size()) {
    memory_ = Tensor::empty(DType::kU8, {static_cast<std::int64_t>(piece.byte_size())});
  }
  read_into(piece, Tensor::share(nullptr, memory_.data(), piece.dtype(), piece.shape()),
            {.threads = 1, .check_first = false});
  return memory_.data();
}

void for_each_piece(const std::vector<Job>& jobs, int threads, ProgressBar& bar,
                    const std::function<void(std::size_t, std::uint64_t, Worker&)>& work) {
  std::vector<Job> before{{0, 0}};
  for (const Job& job : jobs)
    before.push_back({before.back().pieces + job.pieces, before.back().bytes + job.bytes});
  constexpr int kMostThatHelp = 16;
  constexpr int kRequests = 32;
  const int cores = std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostThatHelp);
  const int wanted = threads > 0 ? threads : std::ranges::any_of(jobs, &Job::is_far) ? kRequests : cores;
  std::vector<Worker> workers(std::min<std::uint64_t>(wanted, before.back().pieces + 1));
  run_tasks(before.back().pieces, static_cast<int>(workers.size()), [&](std::size_t task, int worker) {
    const std::size_t job = std::ranges::upper_bound(before, task, {}, &Job::pieces) - before.begin() - 1;
    const std::uint64_t piece = task - before[job].pieces;
    if (worker == 0)
      bar.update(before[job].bytes + jobs[job].bytes / jobs[job].pieces * piece, before.back().bytes);
    work(job, piece, workers[worker]);
  });
  bar.clear();
}

}  // namespace keg::cli
