#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "cli/terminal.hpp"
#include "tensorkeg/tensor.hpp"

// Going through tensors of any size in parallel, in bounded memory.
namespace keg::cli {

/// Cuts a tensor, or two of one shape alike, into pieces that are cheap to read.
class Pieces {
 public:
  /// Small enough to be used while it is in the cache.
  static constexpr std::uint64_t kUsualBytes = 1 << 20;

  Pieces(const Tensor& a, const Tensor& b, std::uint64_t bytes = kUsualBytes);
  explicit Pieces(const Tensor& tensor, std::uint64_t bytes = kUsualBytes) : Pieces(tensor, tensor, bytes) {}

  [[nodiscard]] std::uint64_t count() const { return count_; }
  /// The most elements in a piece. Dense tensors are cut into runs of this many, in order.
  [[nodiscard]] std::uint64_t elements() const { return elements_; }
  /// A view of one piece of either tensor.
  [[nodiscard]] Tensor piece(const Tensor& tensor, std::uint64_t number) const;

 private:
  Shape tile_;  // Empty for runs.
  std::uint64_t elements_;
  std::uint64_t count_ = 0;
};

/// Memory that is used again for each piece.
class PieceBuffer {
 public:
  /// The piece's dense bytes, checked. They are valid until the next call.
  const std::byte* read(const Tensor& piece);

 private:
  Tensor memory_;
};

struct Worker {
  PieceBuffer first;
  PieceBuffer second;
  std::vector<std::uint32_t> counts;
};

/// The work on one tensor, or one pair.
struct Job {
  std::uint64_t pieces;
  std::uint64_t bytes;
  bool is_far = false;  ///< See Storage.
};

/// Calls `work(job, piece, worker)` for every piece of every job, starting them in order, on at most
/// `threads` threads (0: as many as help). Throws what the earliest failed call threw.
void for_each_piece(const std::vector<Job>& jobs, int threads, ProgressBar& bar,
                    const std::function<void(std::size_t, std::uint64_t, Worker&)>& work);

}  // namespace keg::cli
