#include "engine/write.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "engine/turns.hpp"
#include "io/memory.hpp"

// Threads each gather one window of the output, summing its checksums as they copy, and write it whole.
namespace keg::engine {
namespace {

using Placed = Layout::Placed;
using Literal = Layout::Literal;

std::uint64_t end_of(const Placed& placed) { return placed.offset + placed.tensor.byte_size(); }
std::uint64_t end_of(const Literal& literal) { return literal.offset + literal.size; }

template <class T>
std::span<const T> within(const std::vector<T>& items, std::uint64_t begin, std::uint64_t end) {
  const auto first =
      std::ranges::partition_point(items, [&](const T& item) { return end_of(item) <= begin; });
  return {first, std::partition_point(first, items.end(), [&](const T& item) { return item.offset < end; })};
}

class Writing {
 public:
  Writing(Layout& layout, const WriteOptions& options, Control& control)
      : layout_(layout),
        control_(control),
        data_end_(layout.tensors().empty() ? layout.start() : end_of(layout.tensors().back())),
        all_plain_(std::ranges::all_of(layout.tensors(), is_plain_memory, &Placed::tensor)),
        is_far_(!all_plain_ && std::ranges::any_of(layout.tensors(), is_far, &Placed::tensor)),
        most_threads_(most_writers(options, all_plain_ ? 1 : 2, is_far_)) {}

  void to_memory(std::byte* memory) {
    for_windows(layout_.start(), layout_.end(),
                [&](std::size_t, std::uint64_t begin, std::uint64_t end, int) {
                  gather(begin, end, memory + (begin - layout_.start()));
                });
    seal();
    for (const Literal& literal : layout_.literals()) {
      if (literal.unsealed)
        std::memcpy(memory + (literal.offset - layout_.start()), layout_.bytes_of(literal).data(),
                    literal.size);
    }
  }

  void to_target(io::Target& target) {
    if (layout_.end() - layout_.start() <= sizes().window) {
      io::Buffer buffer;
      const std::span<std::byte> all = window(buffer, layout_.start(), layout_.end());
      to_memory(all.data());
      if (!all.empty()) target.write(layout_.start(), all);
      return;
    }
    // Checksums in front of their data are written again afterwards where that is possible and cheap. If
    // not, they take a pass of their own.
    const auto early = [&](const Literal& literal) { return literal.unsealed && literal.offset < data_end_; };
    const std::uint64_t patches = std::ranges::count_if(layout_.literals(), early);
    const bool cheap = !all_plain_ || patches <= (data_end_ - layout_.start()) / sizes().window;
    if (patches > 0 && !(target.is_seekable() && cheap)) {
      only_sum();
      return write_windows(target, layout_.start(), layout_.end());
    }
    write_windows(target, layout_.start(), data_end_);
    seal();
    for (const Literal& literal : layout_.literals()) {
      if (early(literal)) target.write(literal.offset, layout_.bytes_of(literal));
    }
    write_windows(target, data_end_, layout_.end());
  }

  void only_sum() {
    std::vector<io::Buffer> buffers(all_plain_ ? 0 : most_threads_);
    for_windows(layout_.start(), data_end_,
                [&](std::size_t, std::uint64_t begin, std::uint64_t end, int worker) {
                  gather_tensors(begin, end, all_plain_ ? nullptr : buffers[worker].get(end - begin).data());
                });
    seal();
  }

 private:
  void seal() {
    assert(!sealed_);
    sealed_ = true;
    if (layout_.seal) layout_.seal(layout_);
  }

  static std::span<std::byte> window(io::Buffer& buffer, std::uint64_t begin, std::uint64_t end) {
    const std::uint64_t skipped = begin % io::kAlignment;
    return buffer.get(skipped + (end - begin)).subspan(skipped);
  }

  template <class Work>
  void for_windows(std::uint64_t begin, std::uint64_t end, const Work& work) {
    if (begin == end) return;
    if (begin < data_end_) {
      for (const Placed& placed : layout_.tensors()) control_.expect(placed.tensor.byte_size());
    }
    const std::uint64_t first = begin / sizes().window;
    const std::size_t count = divide_up(end, sizes().window) - first;
    control_.run(count, control_.threads(count, most_threads_, is_far_), [&](std::size_t task, int worker) {
      const std::uint64_t start = (first + task) * sizes().window;
      work(task, std::max(start, begin), std::min(start + sizes().window, end), worker);
    });
  }

  void write_windows(io::Target& target, std::uint64_t from, std::uint64_t to) {
    std::vector<io::Buffer> buffers(most_threads_);
    Turns turns;
    for_windows(from, to, [&](std::size_t task, std::uint64_t begin, std::uint64_t end, int worker) {
      std::span<std::byte> bytes;
      const auto fill = [&] {
        bytes = window(buffers[worker], begin, end);
        gather(begin, end, bytes.data());
      };
      const auto send = [&] { target.write(begin, bytes); };
      if (target.is_seekable()) {
        fill();
        send();
      } else {
        turns.take(task, fill, send);
      }
    });
  }

  void gather(std::uint64_t begin, std::uint64_t end, std::byte* out) {
    assert(layout_.start() <= begin && begin <= end && end <= layout_.end());
    std::uint64_t covered = begin;
    for (const Placed& placed : within(layout_.tensors(), begin, end)) {
      if (placed.offset > covered) std::memset(out + (covered - begin), 0, placed.offset - covered);
      covered = end_of(placed);
    }
    if (end > covered) std::memset(out + (covered - begin), 0, end - covered);
    for (const Literal& literal : within(layout_.literals(), begin, end)) {
      const std::uint64_t first = std::max(literal.offset, begin);
      std::memcpy(out + (first - begin), layout_.bytes_of(literal).data() + (first - literal.offset),
                  std::min(end_of(literal), end) - first);
    }
    gather_tensors(begin, end, out);
  }

  // With no `out`, the tensors are summed where they lie.
  void gather_tensors(std::uint64_t begin, std::uint64_t end, std::byte* out) {
    const std::span<const Placed> tensors = within(layout_.tensors(), begin, end);
    const auto range_of = [&](const Placed& placed) {
      const std::uint64_t first = std::max(placed.offset, begin);
      return Range{&placed.tensor, first - placed.offset, std::min(end_of(placed), end) - first,
                   out != nullptr ? out + (first - begin) : nullptr};
    };
    if (!all_plain_) {
      std::vector<Range> ranges;
      for (const Placed& placed : tensors) {
        if (!is_plain_memory(placed.tensor)) ranges.push_back(range_of(placed));
      }
      Control serial;
      read_ranges(ranges, true, serial, true);
    }
    std::uint64_t done = 0;
    for (const Placed& placed : tensors) {
      const Range range = range_of(placed);
      copy_and_sum(range, layout_.checksums(&placed - layout_.tensors().data()));
      done += range.size;
    }
    control_.advance(done);
  }

  void copy_and_sum(const Range& range, std::span<std::uint32_t> sums) const {
    const Checksum kind = sealed_ ? Checksum::kNone : layout_.checksum();
    const std::byte* source = is_plain_memory(*range.tensor) ? range.tensor->data() : nullptr;
    const std::uint64_t total = range.tensor->byte_size();
    const std::uint64_t end = range.position + range.size;
    std::uint32_t whole = 0;
    for (std::uint64_t at = range.position; at < end;) {
      const std::uint64_t chunk_end = std::min((at / kChunkBytes + 1) * kChunkBytes, total);
      const std::uint64_t size = std::min(chunk_end, end) - at;
      std::byte* to = range.to != nullptr ? range.to + (at - range.position) : nullptr;
      if (source != nullptr && to != nullptr) std::memcpy(to, source + at, size);
      // The copy is what gets summed, so the file is sound even if the caller writes to a tensor meanwhile.
      const std::span<const std::byte> bytes(to != nullptr ? to : source + at, size);
      if (kind == Checksum::kChunks) {
        std::atomic_ref(sums[at / kChunkBytes]) ^=
            codec::crc32c_share(codec::crc32c(bytes), chunk_end - at - size);
      } else if (kind == Checksum::kWhole) {
        whole = codec::crc32(bytes, whole);
      }
      at += size;
    }
    if (kind == Checksum::kWhole) std::atomic_ref(sums.front()) ^= codec::crc32_share(whole, total - end);
  }

  Layout& layout_;
  Control& control_;
  std::uint64_t data_end_;
  bool all_plain_;
  bool is_far_;
  int most_threads_;
  bool sealed_ = false;
};

}  // namespace

int most_writers(const WriteOptions& options, int windows_each, bool is_far) {
  const std::uint64_t most_that_help = is_far ? kMostRequests : 8;
  const std::uint64_t budget = options.memory_budget != 0 ? options.memory_budget : (is_far ? 160 : 48) << 20;
  const std::uint64_t windows = std::max<std::uint64_t>(budget / sizes().window, 4) - 2;
  return static_cast<int>(std::min(windows / windows_each, most_that_help));
}

void write(Layout& layout, io::Target& target, const WriteOptions& options) {
  Control control(options);
  const std::span<std::byte> memory = target.reserve(layout.end());
  if (memory.empty()) return write_part(layout, target, options, control);
  Writing(layout, options, control).to_memory(memory.data());
}

void write_part(Layout& layout, io::Target& target, const WriteOptions& options, Control& control) {
  Writing(layout, options, control).to_target(target);
}

void seal(Layout& layout, const WriteOptions& options, Control& control) {
  Writing(layout, options, control).only_sum();
}

}  // namespace keg::engine
