#include "engine/check.hpp"

#include <algorithm>
#include <cstring>
#include <forward_list>

#include "core/sizes.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "io/memory.hpp"

namespace keg::engine {
namespace {

const std::shared_ptr<Blob>& blob_in(const Tensor& tensor) { return Tensor::Impl::of(tensor).blob; }

Tensor viewing(Tensor tensor, std::shared_ptr<Blob> blob) {
  if (blob != blob_in(tensor)) Tensor::Impl::edit(tensor).blob = std::move(blob);
  return tensor;
}

// Null, unless the blob is a delta against a lazy tensor.
std::shared_ptr<Blob> blob_below(const Blob& blob) {
  return blob.base && blob.base->tensor ? blob_in(*blob.base->tensor) : nullptr;
}

// A streamable tensor that has all the bytes of a lazy one.
Tensor covering(const Tensor& tensor) {
  if (is_streamable(tensor)) return tensor;
  const Tensor::Impl& view = Tensor::Impl::of(tensor);
  const auto [lowest, highest] = Runs(tensor).extent();
  return lazy_tensor(view.blob, DType::kU8, {highest - lowest}, {.offset = view.offset + lowest});
}

}  // namespace

// Null if it can stay as it is. Its base has been dealt with.
std::shared_ptr<Blob> Staging::staged_alone(const Blob& blob) {
  const std::shared_ptr<Blob> below = blob_below(blob);
  if (!blob.reader->is_remote() && (!below || blobs_.at(below) == below)) return nullptr;
  auto copy = std::make_shared<Blob>();
  copy->reader = blob.reader;
  if (blob.reader->is_remote()) {
    if (!stage_) stage_ = std::make_shared<io::Stage>(blob.reader->name());
    io::ReaderPtr& reader = readers_[blob.reader];
    if (!reader) reader = std::make_shared<io::StagingReader>(blob.reader, stage_);
    copy->reader = reader;
  }
  copy->name = blob.name;
  copy->size = blob.size;
  copy->offset = blob.offset;
  copy->chunks = blob.chunks;
  copy->dtype = blob.dtype;
  copy->crc32 = blob.crc32;
  copy->crc32_holds = blob.crc32_holds.load();
  if (blob.stored) copy->stored = std::make_unique<Blob::Stored>(*blob.stored);
  if (blob.base) {
    Base base = *blob.base;
    if (below && base.tensor) base.tensor = viewing(*base.tensor, blobs_.at(below));
    copy->base = std::make_unique<Base>(std::move(base));
  }
  return copy;
}

Tensor Staging::staged(const Tensor& tensor) {
  const std::shared_ptr<Blob>& top = blob_in(tensor);
  if (!top || (!top->base && !top->reader->is_remote())) return tensor;
  std::vector<std::shared_ptr<Blob>> chain;
  for (auto link = top; link && !blobs_.contains(link); link = blob_below(*link)) chain.push_back(link);
  for (; !chain.empty(); chain.pop_back()) {
    const std::shared_ptr<Blob> copy = staged_alone(*chain.back());
    blobs_.emplace(chain.back(), copy ? copy : chain.back());
  }
  return viewing(tensor, blobs_.at(top));
}

void check(std::span<const Copy> copies, bool verify, Control& control) {
  std::forward_list<Tensor> views;
  std::vector<Range> ranges;
  std::uint64_t bytes = 0;
  const io::Reader* last = nullptr;
  for (const Copy& copy : copies) {
    bytes += copy.from.byte_size();
    const Blob* blob = blob_in(copy.from).get();
    if (blob == nullptr) continue;
    if (blob->base && !blob->base->tensor &&
        std::ranges::any_of(blob->chunks, codec::needs_base, &Chunk::codec)) {
      blob->fail(Code::kBase, blob->base->problem);
    }
    if ((verify && blob->has_checksum()) || blob->derivation || blob->reader->is_remote() ||
        !blob->plain_offset()) {
      const Tensor& view = views.emplace_front(covering(copy.from));
      ranges.push_back({&view, 0, view.byte_size(), nullptr});
      bytes += view.byte_size();
    } else if (blob->reader.get() != last) {
      last = blob->reader.get();
      last->expect_unchanged();
    }
  }
  control.foresee(bytes);
  read_ranges(ranges, verify, control, true);
}

bool have_same_values(const Tensor& a, const Tensor& b, bool verify, Control& control) {
  const Tensor sides[] = {streamable(a), streamable(b)};
  io::Buffer buffers[2];
  const std::uint64_t step = std::max(sizes().task / kChunkBytes, std::uint64_t{1}) * kChunkBytes;
  for (std::uint64_t at = 0; at < a.byte_size(); at += step) {
    const std::uint64_t size = std::min(step, a.byte_size() - at);
    const Range ranges[] = {{&sides[0], at, size, buffers[0].get(size).data()},
                            {&sides[1], at, size, buffers[1].get(size).data()}};
    read_ranges(ranges, verify, control, true);
    if (std::memcmp(ranges[0].to, ranges[1].to, size) != 0) return false;
  }
  return true;
}

void Staging::start_again() {
  if (stage_) stage_->is_again = true;
}

}  // namespace keg::engine
