#include "series/snapshot.hpp"

#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"

namespace keg::series {
namespace {

// Where each tensor's copy starts, and last of all their end.
std::vector<std::uint64_t> places_for(std::span<const Tensor* const> tensors,
                                      const std::vector<std::size_t>& first) {
  constexpr std::uint64_t kAlignment = 64;
  std::vector<std::uint64_t> offsets(tensors.size() + 1);
  std::uint64_t& size = offsets.back();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    offsets[i] = first[i] == i ? size : offsets[first[i]];
    if (first[i] == i) size += round_up(tensors[i]->byte_size(), kAlignment);
    if (size >> 62 != 0) fail(Code::kLimit, "there is not enough memory for a copy of the tensors");
  }
  return offsets;
}

}  // namespace

std::uint64_t Snapshot::size_for(const Value& tree) {
  std::vector<const Tensor*> tensors;
  for_each_tensor(tree, [&](const Tensor& tensor) { tensors.push_back(&tensor); });
  return places_for(tensors, first_tied(tensors)).back();
}

void Snapshot::reserve(std::uint64_t size, const WriteOptions& options) {
  if (pages_ && size <= capacity()) return;
  pages_.reset();
  // A tree that grows by a little at each step, as with a log, would otherwise fault all its pages in each
  // time. Room that is never written costs nothing.
  pages_ = std::make_shared<const io::Pages>(size + size / 64);
  constexpr int kMostThreads = 16;
  const std::uint64_t task = sizes().task;
  const std::size_t count = divide_up(size, task);
  const ReadOptions faulting{.threads = options.threads, .cancelled = options.cancelled};
  engine::Control control(faulting);
  control.run(count, control.threads(count, kMostThreads), [&](std::size_t i, int /*worker*/) {
    pages_->fault_in({pages_->data() + i * task, std::min(task, size - i * task)});
  });
}

void Snapshot::take(const std::vector<Tensor*>& tensors, bool keep_origins, const WriteOptions& options) {
  const std::vector<std::size_t> first = first_tied(tensors);
  const std::vector<std::uint64_t> offsets = places_for(tensors, first);
  reserve(offsets.back(), options);

  std::vector<engine::Copy> copies;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Tensor original = std::move(*tensors[i]);
    *tensors[i] = Tensor::share(pages_, pages_->data() + offsets[i], original.dtype(), original.shape())
                      .with_attributes(original.attributes());
    if (keep_origins) *tensors[i] = tensors[i]->as_copy_of(original);
    if (first[i] == i) copies.push_back({std::move(original), *tensors[i]});
  }
  const ReadOptions copying{.threads = options.threads, .cancelled = options.cancelled};
  engine::Control control(copying);
  engine::copy(copies, true, control);
}

}  // namespace keg::series
