#include "io/reader.hpp"

#include <cstring>
#include <mutex>

#include "core/bytes.hpp"
#include "io/fork.hpp"
#include "io/memory.hpp"

namespace keg::io {
namespace {

class MemoryReader final : public Reader {
 public:
  MemoryReader(std::string name, Mapping bytes, std::uint64_t size)
      : Reader(std::move(name), size), bytes_(std::move(bytes)) {}

  const std::byte* memory() const override { return bytes_.data; }
  Mapping map(std::uint64_t offset, std::uint64_t /*size*/) const override {
    return {bytes_.data + offset, bytes_.owner, bytes_.writable};
  }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), bytes_.data + offset, out.size());
  }

  Mapping bytes_;
};

class SourceReader final : public Reader {
 public:
  SourceReader(std::string name, std::shared_ptr<Source> source)
      : Reader(std::move(name), source->size()),
        source_(std::move(source)),
        is_thread_safe_(source_->is_thread_safe()),
        head_(std::min(size(), kEdgeBytes)) {
    if (!head_.empty()) source_->read(0, head_);
  }

  bool is_remote() const override { return true; }
  Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const override { return Access::kLarge; }

 private:
  // Headers are read in many small steps, and lie at the two ends. Each end is fetched once.
  static constexpr std::uint64_t kEdgeBytes = 64 << 10;

  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    if (fits(offset, out.size(), head_.size())) {
      std::memcpy(out.data(), head_.data() + offset, out.size());
      return;
    }
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) std::construct_at(&tail_);
    if (const std::uint64_t tail_offset = size() - kEdgeBytes; offset >= tail_offset) {
      if (tail_.empty()) {
        std::vector<std::byte> tail(kEdgeBytes);
        source_->read(tail_offset, tail);
        tail_ = std::move(tail);
      }
      std::memcpy(out.data(), tail_.data() + (offset - tail_offset), out.size());
      return;
    }
    if (is_thread_safe_) lock.unlock();
    source_->read(offset, out);
  }

  std::shared_ptr<Source> source_;
  bool is_thread_safe_;
  std::vector<std::byte> head_;
  mutable std::vector<std::byte> tail_;
  mutable Mutex mutex_;
};

class DeferredReader final : public Reader {
 public:
  DeferredReader(ReaderPtr from, std::uint64_t size, std::function<void(std::span<std::byte>)> make)
      : Reader(from->name(), size), from_(std::move(from)), make_(std::move(make)) {}

  bool is_remote() const override { return from_->is_remote(); }
  std::optional<Audience> audience() const override { return from_->audience(); }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override {
    if (out.size() == size()) return make_(out);
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) std::construct_at(&made_);
    if (!made_) {
      auto made = std::make_shared<Buffer>();
      make_(made->get(size()));
      made_ = std::move(made);
      unread_ = size();
    }
    const std::shared_ptr<Buffer> made = made_;
    unread_ -= std::min<std::uint64_t>(unread_, out.size());
    if (unread_ == 0) made_.reset();
    lock.unlock();
    std::memcpy(out.data(), made->get(size()).data() + offset, out.size());
  }

  ReaderPtr from_;
  std::function<void(std::span<std::byte>)> make_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<Buffer> made_;
  mutable std::uint64_t unread_ = 0;
};

}  // namespace

void Reader::expect(std::uint64_t offset, std::uint64_t size, std::string_view what) const {
  if (fits(offset, size, size_)) return;
  fail(Code::kTruncated,
       "cut off in {}: expected at least {} bytes, found {}. If it was copied or downloaded, get it again",
       what, std::max({offset + size, offset, size}), size_);
}

void Reader::read(std::uint64_t offset, std::span<std::byte> out) const { read(offset, out, true); }

void Reader::read(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
  expect(offset, out.size());
  if (!out.empty()) verify ? fill(offset, out) : fill_unchecked(offset, out);
}

std::vector<std::byte> Reader::read(std::uint64_t offset, std::uint64_t size) const {
  expect(offset, size);
  std::vector<std::byte> bytes(size);
  read(offset, bytes);
  return bytes;
}

void Reader::fail_with(Code code, fmt::string_view format, fmt::format_args args) const {
  throw Error(code, printable(name_) + ": " + fmt::vformat(format, args));
}

ReaderPtr memory_reader(std::string name, Mapping bytes, std::uint64_t size) {
  return std::make_shared<MemoryReader>(std::move(name), std::move(bytes), size);
}

ReaderPtr source_reader(std::string name, std::shared_ptr<Source> source) {
  if (!source) keg::fail(Code::kInvalidArgument, "{}: the source is a null pointer", printable(name));
  return std::make_shared<SourceReader>(std::move(name), std::move(source));
}

ReaderPtr deferred_reader(ReaderPtr from, std::uint64_t size,
                          std::function<void(std::span<std::byte>)> make) {
  return std::make_shared<DeferredReader>(std::move(from), size, std::move(make));
}

}  // namespace keg::io
