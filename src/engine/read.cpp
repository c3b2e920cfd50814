#include "engine/read.hpp"

#include <algorithm>
#include <cassert>
#include <forward_list>
#include <mutex>
#include <utility>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "engine/derived.hpp"
#include "engine/prefetch.hpp"
#include "engine/segment.hpp"

// Cuts ranges into segments, and groups those that lie together into tasks.
namespace keg::engine {
namespace {

using Access = io::Reader::Access;

// Enough threads to fill the memory bus. Those that hold a whole task's bytes share 32 MiB.
constexpr int kMostThreads = 16;
constexpr std::uint64_t kFetchBudget = 32 << 20;

struct Grouping {
  std::uint64_t bytes;
  std::uint64_t gap;  // the most unwanted bytes that are read to join two segments
};

// For the requests in flight to a store.
constexpr std::uint64_t kFarBudget = 256 << 20;
// How many bytes of its remote bases a task may hold for each of its own.
constexpr std::uint64_t kBaseBytesEach = 2;

// Below this, a system call costs more than one more copy.
constexpr std::uint64_t kSmallSegment = 32 << 10;
constexpr std::uint64_t kSmallGap = 8 << 10;

const io::Reader* reader_of(const Segment& segment) {
  return segment.blob != nullptr ? segment.blob->reader.get() : nullptr;
}

// The leading segments that are read as one, and the end of their stored bytes.
template <class Joins>
std::pair<std::span<const Segment>, std::uint64_t> group(std::span<const Segment> segments, Grouping limits,
                                                         const Joins& joins) {
  std::uint64_t end = segments[0].stored_end();
  std::uint64_t work = segments[0].length;
  std::size_t count = 1;
  for (; count < segments.size() && joins(segments[count]); ++count) {
    const Segment& next = segments[count];
    work += next.length;
    if (work > limits.bytes || next.stored_offset > end + limits.gap ||
        next.stored_end() - segments[0].stored_offset > limits.bytes) {
      break;
    }
    end = std::max(end, next.stored_end());
  }
  return {segments.first(count), end};
}

// Whether one read can put all their bytes where they belong.
bool lie_as_stored(std::span<const Segment> segments) {
  std::uint64_t size = 0;
  return std::ranges::all_of(segments, [&](const Segment& one) {
    const std::uint64_t before = std::exchange(size, size + one.size);
    return one.is_direct() && one.onto == nullptr &&
           (one.chunk == nullptr || one.chunk->codec == codec::Id::kRaw) &&
           one.stored_offset == segments[0].stored_offset + before && one.to == segments[0].to + before;
  });
}

class Reading {
 public:
  Reading(bool verify, Control& control) : verify_(verify), control_(control) {}

  void use_mapping(std::span<const std::byte> mapped, std::uint64_t offset) {
    mapped_ = mapped;
    mapped_offset_ = offset;
  }

  void add(std::span<const Range> ranges) {
    segments_.reserve(ranges.size());
    for (const Range& range : ranges) add(range);
  }

  void add(const Range& range) {
    if (range.size == 0) return;
    assert(is_streamable(*range.tensor) && fits(range.position, range.size, range.tensor->byte_size()));
    assert(range.onto == nullptr || range.onto->byte_size() == range.tensor->byte_size());
    if (range.pages != nullptr) pages_ = range.pages;
    const Tensor::Impl& tensor = Tensor::Impl::of(*range.tensor);
    if (!tensor.blob) return add_from_memory(range);

    Blob& blob = *tensor.blob;
    if (blob.derivation && blob.derivation->is_whole && range.size == blob.size && range.to != nullptr &&
        range.onto == nullptr && tensor.strides.empty()) {
      control_.expect(range.size);
      is_far_ = is_far_ || blob.reader->is_far();
      return wholes_.push_back(range);
    }
    const std::uint64_t begin = tensor.offset + range.position;
    const bool whole_crc = verify_ && blob.crc32;
    std::uint32_t* sum = nullptr;
    if (whole_crc && tensor.strides.empty() && range.size >= blob.size / 2) {
      sum = start_sum(blob);
      add_checked_only(blob, 0, begin, sum);
      add_checked_only(blob, begin + range.size, blob.size, sum);
    } else if (whole_crc) {
      check_once(blob);
    }

    const Runs* runs = tensor.strides.empty() ? nullptr : &runs_.emplace_front(*range.tensor);
    const auto offset_of = [&](std::uint64_t position) {
      return tensor.offset + (runs != nullptr ? runs->offset_of(position) : position);
    };
    const std::uint64_t end = range.position + range.size;
    for (std::uint64_t position = range.position; position < end;) {
      const std::uint64_t first = offset_of(position);
      const std::uint64_t boundary = (first / kChunkBytes + 1) * kChunkBytes - tensor.offset;
      const std::uint64_t next = std::min(end, runs != nullptr ? runs->position_at(boundary) : boundary);
      Segment& segment = add_segment(blob, first, offset_of(next - 1) + 1, sum);
      segment.tensor = range.tensor;
      segment.runs = runs;
      segment.position = position;
      segment.to = range.to != nullptr ? range.to + (position - range.position) : nullptr;
      segment.onto = range.onto;
      segment.size = next - position;
      position = next;
    }
  }

  void run(bool keep_cached) {
    const auto order = [](const Segment& s) { return std::pair(reader_of(s), s.stored_offset); };
    if (!std::ranges::is_sorted(segments_, {}, order)) std::ranges::stable_sort(segments_, {}, order);
    plan_requests();
    for (std::span<const Segment> rest = segments_; !rest.empty();) {
      rest = rest.subspan(add_tasks(rest, keep_cached));
    }

    const std::size_t count = wholes_.size() + tasks_.size();
    const int threads = control_.threads(count, most_threads_, waits_);
    std::vector<Scratch> scratch(threads);
    control_.run(count, threads, [&](std::size_t task, int worker) {
      if (task >= wholes_.size()) return run_task(tasks_[task - wholes_.size()], scratch[worker]);
      const Range& range = wholes_[task];
      const Blob& blob = *Tensor::Impl::of(*range.tensor).blob;
      blob.reader->read(blob.offset, {range.to, range.size}, verify_);
      control_.advance(range.size);
    });
    for (Scratch& each : scratch) each.finish();

    // Where no checksum would tell, and after the reads, since a write moves the file's time before its
    // bytes.
    const io::Reader* last = nullptr;
    for (const Segment& segment : segments_) {
      if (segment.blob == nullptr || reader_of(segment) == last || (verify_ && segment.blob->has_checksum()))
        continue;
      last = reader_of(segment);
      last->expect_unchanged();
    }

    sums_.reverse();
    for (const auto& [blob, found] : sums_) {
      if (!codec::agree(found, *blob->crc32)) {
        blob->fail(Code::kCorrupt,
                   fmt::format("damaged in the {} bytes from offset {}: expected crc32 {:#010x}, "
                               "found {:#010x}",
                               blob->size, blob->offset, *blob->crc32, found));
      }
      blob->crc32_holds = true;
    }
  }

 private:
  struct Task {
    std::span<const Segment> segments;
    std::uint64_t stored_end;
    Access access;
  };

  void add_from_memory(const Range& range) {
    for (std::uint64_t done = 0; range.to != nullptr && done < range.size; done += kChunkBytes) {
      const auto size = static_cast<std::uint32_t>(std::min(range.size - done, kChunkBytes));
      segments_.push_back({.tensor = range.tensor,
                           .position = range.position + done,
                           .to = range.to + done,
                           .onto = range.onto,
                           .size = size,
                           .length = size});
    }
  }

  Segment& add_segment(const Blob& blob, std::uint64_t begin, std::uint64_t end, std::uint32_t* sum) {
    assert(begin < end && end <= blob.size);
    assert(blob.chunks.empty() ? end - begin <= kChunkBytes
                               : begin / kChunkBytes == (end - 1) / kChunkBytes &&
                                     blob.chunks.size() == divide_up(blob.size, kChunkBytes));
    Segment segment{.length = static_cast<std::uint32_t>(end - begin),
                    .begin = begin,
                    .blob = &blob,
                    .stored_offset = blob.offset + begin,
                    .stored_size = static_cast<std::uint32_t>(end - begin),
                    .crc32 = sum};
    if (!blob.chunks.empty()) {
      const Chunk& chunk = blob.chunks[begin / kChunkBytes];
      segment.stored_offset = chunk.offset + begin % kChunkBytes;
      if (verify_ || chunk.codec != codec::Id::kRaw) {
        segment.begin -= begin % kChunkBytes;
        segment.length = std::min(kChunkBytes, blob.size - segment.begin);
        segment.stored_offset = chunk.offset;
        segment.stored_size = chunk.size;
        segment.chunk = &chunk;
      }
    }
    return segments_.emplace_back(segment);
  }

  void add_checked_only(const Blob& blob, std::uint64_t begin, std::uint64_t end, std::uint32_t* sum) {
    for (; begin < end; begin += kChunkBytes)
      add_segment(blob, begin, std::min(begin + kChunkBytes, end), sum);
  }

  std::uint32_t* start_sum(Blob& blob) { return &sums_.emplace_front(&blob, 0).second; }

  // A part cannot be trusted until the whole has been read once.
  void check_once(Blob& blob) {
    if (blob.crc32_holds) return;
    const std::unique_lock lock = blob.crc32_mutex.lock_unless_cancelled();
    if (blob.crc32_holds) return;
    // The threads of a save all wait here for the one that checks.
    Control several(kMostRequests / 4);
    Reading whole(true, blob.reader->is_far() && control_.threads(2, 2, true) == 1 ? several : control_);
    whole.add_checked_only(blob, 0, blob.size, whole.start_sum(blob));
    whole.run(true);
  }

  // If any bytes are far, the size and the number of requests follow from their total and the budget.
  void plan_requests() {
    std::uint64_t total = 0;
    const Blob* last = nullptr;
    for (const Segment& segment : segments_) {
      total += segment.length;
      if (segment.blob == nullptr || std::exchange(last, segment.blob) == segment.blob) continue;
      is_far_ = is_far_ || last->reader->is_far();
      for (const Blob* link = last->below(); link != nullptr; link = link->below()) {
        has_remote_bases_ = has_remote_bases_ || link->reader->is_remote();
        is_far_ = is_far_ || link->reader->is_far();
      }
    }
    if (!is_far_) return;
    const std::uint64_t task = sizes().task;
    const std::uint64_t budget = control_.memory_budget() != 0 ? control_.memory_budget() : kFarBudget;
    const std::uint64_t copies = has_remote_bases_ ? 1 + kBaseBytesEach : 1;
    const std::uint64_t share = std::min(divide_up(total, control_.threads(SIZE_MAX, kMostRequests, true)),
                                         budget / copies / kMostRequests);
    // Work within another's task has no threads to spread over.
    request_bytes_ = control_.threads(2, 2, true) == 1
                         ? 2 * task
                         : std::clamp(round_up(share, kChunkBytes), task / 2, 2 * task);
    most_threads_ =
        static_cast<int>(std::clamp<std::uint64_t>(budget / copies / request_bytes_, 1, kMostRequests));
    waits_ = true;
  }

  Grouping grouping(Access access, const io::Reader* reader) {
    const std::uint64_t task = sizes().task;
    if (is_far_ && (access == Access::kLarge || has_remote_bases_)) return {request_bytes_, task / 4};
    const bool is_slow = access == Access::kLarge && reader->is_remote();
    const Grouping limits =
        access == Access::kLarge ? Grouping{(is_slow ? 4 : 2) * task, task / 4} : Grouping{task, task / 16};
    if (!is_far_ && (is_slow || access == Access::kUncached)) {
      most_threads_ = std::min<int>(most_threads_, kFetchBudget / limits.bytes);
      waits_ = true;
    }
    return limits;
  }

  // For the leading segments that have one reader. Returns their number.
  std::size_t add_tasks(std::span<const Segment> segments, bool keep_cached) {
    const io::Reader* reader = reader_of(segments[0]);
    std::size_t count = 0;
    std::uint64_t stored = 0;
    for (; count < segments.size() && reader_of(segments[count]) == reader; ++count) {
      stored += segments[count].stored_size;
      control_.expect(segments[count].size);
    }
    segments = segments.first(count);

    const std::uint64_t first = segments[0].stored_offset;
    Access access = Access::kPieces;
    if (reader != nullptr)
      access = reader->access(first, keep_cached ? 0 : std::min(stored, reader->size() - first));
    const Grouping limits = grouping(access, reader);
    while (!segments.empty()) {
      const auto [joined, end] = group(segments, limits, [](const Segment&) { return true; });
      tasks_.push_back({joined, end, access});
      segments = segments.subspan(joined.size());
    }
    return count;
  }

  void run_task(const Task& task, Scratch& scratch) const {
    const io::Reader* reader = reader_of(task.segments[0]);
    const auto run_all = [&](std::span<const Segment> segments, const std::byte* first) {
      std::uint64_t done = 0;
      for (const Segment& segment : segments) {
        const std::uint64_t skipped = segment.stored_offset - segments[0].stored_offset;
        run_segment(segment, first != nullptr ? first + skipped : nullptr, verify_, scratch);
        done += segment.size;
      }
      control_.advance(done);
    };
    const auto fetch = [&](std::uint64_t begin, std::uint64_t end) {
      const std::span<std::byte> bytes = scratch.fetched.get(end - begin);
      reader->read(begin, bytes, verify_);
      return bytes.data();
    };

    const std::uint64_t begin = task.segments[0].stored_offset;
    for (const Segment& segment : pages_ != nullptr ? task.segments : std::span<const Segment>())
      pages_->fault_in({segment.to, segment.to != nullptr ? segment.size : 0});
    if (reader == nullptr) return run_all(task.segments, nullptr);
    std::optional<io::Prefetched> bases;
    if (has_remote_bases_) prefetch_bases(task.segments, kBaseBytesEach * request_bytes_, bases.emplace());
    if (const std::byte* memory = reader->memory()) return run_all(task.segments, memory + begin);
    if (!mapped_.empty() && fits(begin - mapped_offset_, task.stored_end - begin, mapped_.size())) {
      const auto bytes = mapped_.subspan(begin - mapped_offset_, task.stored_end - begin);
      if (io::populate(bytes)) return run_all(task.segments, bytes.data());
    }
    if (task.access == Access::kLarge) {
      if (!lie_as_stored(task.segments)) return run_all(task.segments, fetch(begin, task.stored_end));
      reader->read(begin, {task.segments[0].to, task.stored_end - begin}, verify_);
      return run_all(task.segments, task.segments[0].to);
    }
    if (task.access == Access::kUncached) {
      const std::byte* bytes = reader->read_uncached(begin, task.stored_end - begin, scratch.fetched);
      if (bytes != nullptr) return run_all(task.segments, bytes);
    }
    const Grouping small{kChunkBytes, task.access == Access::kExact ? 0 : kSmallGap};
    for (std::span<const Segment> rest = task.segments; !rest.empty();) {
      const auto [joined, end] = group(rest, small, [&](const Segment& next) {
        return std::max(rest[0].stored_size, next.stored_size) < kSmallSegment;
      });
      run_all(joined, joined.size() > 1 ? fetch(rest[0].stored_offset, end) : nullptr);
      rest = rest.subspan(joined.size());
    }
  }

  bool verify_;
  Control& control_;
  const io::Pages* pages_ = nullptr;
  std::span<const std::byte> mapped_;
  std::uint64_t mapped_offset_ = 0;
  std::vector<Segment> segments_;
  std::forward_list<Runs> runs_;
  std::forward_list<std::pair<Blob*, std::uint32_t>> sums_;
  std::vector<Task> tasks_;
  // Inflated in one go, straight into their memory. In segments they would need a buffer of their full size.
  std::vector<Range> wholes_;
  int most_threads_ = kMostThreads;
  bool waits_ = false;
  bool is_far_ = false;
  bool has_remote_bases_ = false;
  std::uint64_t request_bytes_ = 4 * sizes().task;
};

}  // namespace

void read_ranges(std::span<const Range> ranges, bool verify, Control& control, bool keep_cached) {
  Reading reading(verify, control);
  reading.add(ranges);
  reading.run(keep_cached);
}

void check_mapped(std::span<const Range> ranges, std::span<const std::byte> mapped, std::uint64_t offset,
                  Control& control) {
  Reading reading(true, control);
  reading.use_mapping(mapped, offset);
  reading.add(ranges);
  reading.run(true);
}

void read_range(const Tensor& tensor, std::uint64_t position, std::span<std::byte> out) {
  const Range range{&tensor, position, out.size(), out.data()};
  Control serial;
  read_ranges({&range, 1}, true, serial, true);
}

void verify(std::span<const Tensor> tensors, Control& control) {
  std::vector<Tensor> wholes;
  for (const Tensor& tensor : tensors) {
    const std::shared_ptr<Blob>& blob = Tensor::Impl::of(tensor).blob;
    if (blob) wholes.push_back(lazy_tensor(blob, DType::kU8, {static_cast<std::int64_t>(blob->size)}));
  }
  std::vector<const Tensor*> pointers;
  pointers.reserve(wholes.size());
  for (const Tensor& whole : wholes) pointers.push_back(&whole);
  const std::vector<std::size_t> first = first_tied(pointers);
  std::vector<Range> ranges;
  for (std::size_t i = 0; i < wholes.size(); ++i) {
    if (first[i] == i) ranges.push_back({&wholes[i], 0, wholes[i].byte_size(), nullptr});
  }
  read_ranges(ranges, true, control);
}

}  // namespace keg::engine
