#include <cstring>
#include <mutex>

#include "core/bytes.hpp"
#include "core/retry.hpp"
#include "io/fork.hpp"
#include "io/reader.hpp"

namespace keg::io {
namespace {

class SourceReader final : public Reader {
 public:
  SourceReader(std::string name, std::shared_ptr<Source> source)
      : Reader(std::move(name), retrying([&] { return source->size(); })),
        source_(std::move(source)),
        is_thread_safe_(source_->is_thread_safe()),
        head_(std::min(size(), kEdgeBytes)) {
    if (!head_.empty()) fetch(0, head_);
    for (const unsigned char c : source_->version_tag()) stamp_ = stamp_with(stamp_ + size(), c);
  }

  bool is_remote() const override { return true; }
  bool is_far() const override { return is_thread_safe_; }
  std::uint64_t stamp() const override { return stamp_; }
  Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const override { return Access::kLarge; }

 private:
  // Headers are read in many small steps, and lie at the two ends. Each end is fetched once.
  static constexpr std::uint64_t kEdgeBytes = 64 << 10;

  void fetch(std::uint64_t offset, std::span<std::byte> out) const {
    retrying([&] { source_->read(offset, out); });
  }

  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    if (fits(offset, out.size(), head_.size())) {
      std::memcpy(out.data(), head_.data() + offset, out.size());
      return;
    }
    const std::uint64_t tail_offset = size() - kEdgeBytes;
    if (is_thread_safe_ && offset < tail_offset) return fetch(offset, out);
    const std::unique_lock lock = mutex_.lock_unless_cancelled();
    if (mutex_.was_abandoned()) std::construct_at(&tail_);
    if (offset < tail_offset) return fetch(offset, out);
    if (tail_.empty()) {
      std::vector<std::byte> tail(kEdgeBytes);
      fetch(tail_offset, tail);
      tail_ = std::move(tail);
    }
    std::memcpy(out.data(), tail_.data() + (offset - tail_offset), out.size());
  }

  std::shared_ptr<Source> source_;
  bool is_thread_safe_;
  std::uint64_t stamp_ = 0;
  std::vector<std::byte> head_;
  mutable std::vector<std::byte> tail_;
  mutable Mutex mutex_;
};

}  // namespace

ReaderPtr source_reader(std::string name, std::shared_ptr<Source> source) {
  if (!source) keg::fail(Code::kInvalidArgument, "{}: the source is a null pointer", printable(name));
  return std::make_shared<SourceReader>(std::move(name), std::move(source));
}

}  // namespace keg::io
