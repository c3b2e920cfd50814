#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/tensor.hpp"
#include "formats/keg/decode.hpp"
#include "formats/keg/keg.hpp"
#include "io/cursor.hpp"
#include "io/fork.hpp"

namespace keg::formats::native {
namespace {

class KegIndex final : public Index {
 public:
  KegIndex(const io::ReaderPtr& reader, const ReadOptions& options)
      : reader_(reader), decoder_(reader, options, metadata_) {
    has_checksum = true;
  }

  const Value& tree() const override {
    const auto lock = enter();
    if (!decoded_) tree_ = decoder_.tree();
    decoded_ = true;
    return tree_;
  }

  std::optional<Value> find(const Path& path) const override {
    if (const auto lock = enter(); !decoded_ && !path.empty()) return decoder_.find(path);
    return Index::find(path);
  }

  void use_base(Value base, const std::string& problem) override {
    decoder_.use_base(std::move(base), problem);
  }

  // Whatever is neither framing nor a chunk must be zero.
  void verify_framing() const override {
    auto extents = framing_extents(*reader_);
    std::vector<const Tensor*> tensors;
    for_each_tensor(tree(), [&](const Tensor& tensor) { tensors.push_back(&tensor); });
    const std::vector<std::size_t> first = first_tied(tensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (first[i] != i) continue;
      for (const engine::Chunk& chunk : Tensor::Impl::of(*tensors[i]).blob->chunks) {
        if (chunk.size != 0) extents.emplace_back(chunk.offset, chunk.offset + chunk.size);
      }
    }
    extents.emplace_back(reader_->size(), reader_->size());
    std::ranges::sort(extents);

    io::Cursor cursor(*reader_);
    for (const auto& [begin, end] : extents) {
      if (begin < cursor.offset()) reader_->fail(Code::kCorrupt, "two things are stored at offset {}", begin);
      while (cursor.offset() < begin) {
        const std::uint64_t offset = cursor.offset();
        const std::size_t wrong =
            cursor.text(std::min(begin - offset, engine::kChunkBytes)).find_first_not_of('\0');
        if (wrong != std::string_view::npos) {
          reader_->fail(Code::kCorrupt, "the padding at offset {} is damaged: it is not zero",
                        offset + wrong);
        }
      }
      cursor.skip(end - begin);
    }
  }

 private:
  [[nodiscard]] std::unique_lock<io::Mutex> enter() const {
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) {
      decoder_.forget_call();
      if (!decoded_) std::construct_at(&tree_);
    }
    return lock;
  }

  io::ReaderPtr reader_;
  mutable io::Mutex mutex_;
  mutable Decoder decoder_;
  mutable std::atomic<bool> decoded_ = false;
};

}  // namespace

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  return std::make_unique<KegIndex>(reader, options);
}

}  // namespace keg::formats::native
