#include "series/snapshot.hpp"

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"
#include "engine/read.hpp"

namespace keg::series {

void Snapshot::take(const std::vector<Tensor*>& tensors, bool keep_origins, const WriteOptions& options) {
  constexpr std::uint64_t kAlignment = 64;
  const std::vector<std::size_t> first = first_tied(tensors);
  std::vector<std::uint64_t> offsets(tensors.size());
  std::uint64_t size = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    offsets[i] = first[i] == i ? size : offsets[first[i]];
    if (first[i] == i) size += round_up(tensors[i]->byte_size(), kAlignment);
    if (size >> 62 != 0) fail(Code::kLimit, "there is not enough memory for a copy of the tensors");
  }
  if (size > capacity()) {
    memory_ = {};
    // A tree that grows by a little at each step, as with a log, would otherwise fault all its pages in each
    // time. Room that is never written costs nothing.
    memory_ = Tensor::empty(DType::kU8, {static_cast<std::int64_t>(size + size / 64)});
  }

  const auto owner = std::make_shared<const Tensor>(memory_);
  std::vector<engine::Copy> copies;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Tensor original = std::move(*tensors[i]);
    *tensors[i] = Tensor::share(owner, memory_.data() + offsets[i], original.dtype(), original.shape())
                      .with_attributes(original.attributes());
    if (keep_origins) *tensors[i] = tensors[i]->as_copy_of(original);
    if (first[i] == i) copies.push_back({std::move(original), *tensors[i]});
  }
  const ReadOptions copying{.threads = options.threads, .cancelled = options.cancelled};
  engine::Control control(copying);
  engine::copy(copies, true, control);
}

}  // namespace keg::series
