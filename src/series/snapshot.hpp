#pragma once

#include <vector>

#include "io/pages.hpp"
#include "tensorkeg/options.hpp"

namespace keg::series {

/// Memory for the copies of one save's tensors, which serves again for the next.
class Snapshot {
 public:
  /// Replaces the tensors with copies, which are overwritten by the next call. Tied ones stay tied. With
  /// `keep_origins`, a delta judges each copy by the memory that it came from.
  void take(const std::vector<Tensor*>& tensors, bool keep_origins, const WriteOptions& options);

  /// The room that the copies of a tree's tensors take.
  [[nodiscard]] static std::uint64_t size_for(const Value& tree);
  /// Makes that room now, and faults it in.
  void reserve(std::uint64_t size, const WriteOptions& options = {});

  [[nodiscard]] std::uint64_t capacity() const { return pages_ ? pages_->size() : 0; }

 private:
  std::shared_ptr<const io::Pages> pages_;
};

}  // namespace keg::series
