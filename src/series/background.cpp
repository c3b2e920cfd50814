#include "tensorkeg/background.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>

#include "archive/endpoints.hpp"
#include "core/cancel.hpp"
#include "core/tree.hpp"
#include "io/cores.hpp"
#include "io/fork.hpp"
#include "series/snapshot.hpp"

namespace keg {
namespace series {

class SaveQueue {
 public:
  // It is never destroyed, so that a save can run while the process ends. A forked child starts another.
  static SaveQueue& of_process() {
    static std::atomic<SaveQueue*> current = nullptr;
    for (SaveQueue* queue = current;;) {
      if (queue != nullptr && queue->is_here()) return *queue;
      auto fresh = std::make_unique<SaveQueue>();
      if (current.compare_exchange_strong(queue, fresh.get())) return *fresh.release();
    }
  }

  [[nodiscard]] bool is_here() const { return birthplace_.is_here(); }

  Snapshot take_place() {
    const std::unique_lock lock = wait_until([&] { return places_left_ > 0; });
    --places_left_;
    return std::exchange(spare_, {});
  }

  void line_up(const void* save) {
    const std::lock_guard lock(mutex_);
    line_.push_back(save);
  }

  void wait_for_turn(const void* save) {
    wait_until([&] { return line_.front() == save; });
  }

  // `snapshot` is left with the smaller memory, to be freed.
  void leave(const void* save, Snapshot& snapshot) {
    keep_spare(snapshot);
    const std::lock_guard lock(mutex_);
    std::erase(line_, save);
    ++places_left_;
    changed_.notify_all();
  }

  void keep_spare(Snapshot& snapshot) {
    const std::lock_guard lock(mutex_);
    if (snapshot.capacity() > spare_.capacity()) std::swap(snapshot, spare_);
  }

  Snapshot take_spare() {
    const std::lock_guard lock(mutex_);
    return std::exchange(spare_, {});
  }

 private:
  std::unique_lock<std::mutex> wait_until(const std::function<bool()>& holds) {
    for (;; check_cancelled()) {
      std::unique_lock lock(mutex_);
      if (changed_.wait_for(lock, std::chrono::milliseconds(kWaitMilliseconds), holds)) return lock;
    }
  }

  io::Birthplace birthplace_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // One being written and one waiting, so that a slow disk cannot fill the memory.
  int places_left_ = 2;
  std::deque<const void*> line_;
  Snapshot spare_;
};

}  // namespace series

struct QueuedSave::Impl {
  Impl(Value given_tree, WriteOptions given) : tree(std::move(given_tree)), options(std::move(given)) {
    const CancelScope scope(options.cancelled);
    snapshot = queue.take_place();
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    tree = options.base = {};
    if (queue.is_here()) queue.leave(this, snapshot);
  }

  // Returns whether any of the tree was copied.
  bool copy() {
    std::vector<Tensor*> tensors;
    // Files do not change, but a delta's base in memory may.
    const auto add = [&](Tensor& tensor) {
      if (!tensor.is_lazy() || storage_of(tensor).needs_memory) tensors.push_back(&tensor);
    };
    replace_tensors(tree, add);
    const bool any = !tensors.empty();
    replace_tensors(options.base, add);
    snapshot.take(tensors, true, options);
    queue.line_up(this);
    return any;
  }

  series::SaveQueue& queue = series::SaveQueue::of_process();
  Value tree;
  WriteOptions options;
  series::Snapshot snapshot;
  std::optional<Archive> archive;  // if the tree is all of one, and needs no copies
};

QueuedSave::QueuedSave(Value tree, WriteOptions options)
    : impl_(std::make_unique<Impl>(std::move(tree), std::move(options))) {
  impl_->copy();
}

QueuedSave::QueuedSave(const Archive& input, WriteOptions options)
    : impl_(std::make_unique<Impl>(input.tree(), std::move(options))) {
  if (impl_->options.metadata.is_null()) impl_->options.metadata = input.metadata();
  if (!impl_->copy()) impl_->archive = input;
}

QueuedSave::QueuedSave(QueuedSave&& other) noexcept = default;
QueuedSave& QueuedSave::operator=(QueuedSave&& other) noexcept = default;
QueuedSave::~QueuedSave() = default;

void QueuedSave::wait_for_turn() const {
  const CancelScope scope(impl_->options.cancelled);
  impl_->queue.wait_for_turn(impl_.get());
}

void QueuedSave::write(const Output& output) const {
  wait_for_turn();
  const std::optional<Archive>& archive = impl_->archive;
  archive ? convert(*archive, output, impl_->options) : save(output, impl_->tree, impl_->options);
}

std::future<void> save_async(const Output& output, Value tree, WriteOptions options) {
  const Location* location = Output::Impl::location(output);
  Output anchored = location != nullptr ? Output(store::anchored(*location)) : output;
  QueuedSave queued(std::move(tree), std::move(options));
  // The future keeps the function for as long as it lives, so the place in the queue is moved out of it.
  return std::async(std::launch::async, [to = std::move(anchored), queued = std::move(queued)]() mutable {
    io::unpin();
    QueuedSave(std::move(queued)).write(to);
  });
}

void reserve_snapshot_memory(const Value& tree) {
  series::SaveQueue& queue = series::SaveQueue::of_process();
  series::Snapshot snapshot = queue.take_spare();
  snapshot.reserve(series::Snapshot::size_for(tree));
  queue.keep_spare(snapshot);
}

void free_snapshot_memory() { series::SaveQueue::of_process().take_spare(); }

}  // namespace keg
