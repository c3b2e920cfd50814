#pragma once

#include <vector>

#include "tensorkeg/options.hpp"

namespace keg::series {

/// Memory for the copies of one save's tensors, which serves again for the next.
class Snapshot {
 public:
  /// Replaces the tensors with copies, which are overwritten by the next call. Tied ones stay tied. With
  /// `keep_origins`, a delta judges each copy by the memory that it came from.
  void take(const std::vector<Tensor*>& tensors, bool keep_origins, const WriteOptions& options);

  [[nodiscard]] std::uint64_t capacity() const { return memory_.byte_size(); }

 private:
  Tensor memory_;
};

}  // namespace keg::series
