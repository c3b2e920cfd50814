#include "engine/coded.hpp"

#include <algorithm>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "engine/turns.hpp"
#include "engine/write.hpp"
#include "io/memory.hpp"

namespace keg::engine {
namespace {

// Frames this large end on a page, so that the next can be written past the cache. It costs under 0.2 %.
constexpr std::uint64_t kLeastPadded = 1 << 20;

struct Job {
  Coded* coded;
  std::uint64_t position;
  std::uint64_t size;

  [[nodiscard]] Chunk& chunk() const { return coded->chunks[position / kChunkBytes]; }
  [[nodiscard]] bool has_base() const {
    return coded->base && fits(position, size, coded->base->byte_size());
  }
};

struct FrameBuffers {
  io::Buffer frame;
  io::Buffer values;
  io::Buffer bases;
};

// Where each job's bytes of its tensor, or of its base, can be read: in place, or else in `buffer`.
std::vector<std::span<const std::byte>> fetch(std::span<const Job> jobs, bool of_base, io::Buffer& buffer) {
  std::vector<std::span<const std::byte>> found(jobs.size());
  std::vector<Range> ranges;
  std::uint64_t total = 0;
  for (const Job& job : jobs) total += job.size;
  std::uint64_t used = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    if (of_base && !job.has_base()) continue;
    const Tensor& tensor = of_base ? *job.coded->base : job.coded->tensor;
    if (is_plain_memory(tensor)) {
      found[i] = {tensor.data() + job.position, job.size};
    } else {
      ranges.push_back({&tensor, job.position, job.size, buffer.get(total).data() + used});
      found[i] = {ranges.back().to, job.size};
      used += job.size;
    }
  }
  Control serial;
  read_ranges(ranges, true, serial, true);
  return found;
}

// Returns the bytes used. The chunks' offsets count from the frame's start.
std::size_t encode(std::span<const Job> jobs, const WriteOptions& options, std::span<std::byte> frame,
                   std::size_t used, FrameBuffers& buffers) {
  const auto values = fetch(jobs, false, buffers.values);
  const auto bases = fetch(jobs, true, buffers.bases);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const std::span<std::byte> out = frame.subspan(used, jobs[i].size);
    const codec::Encoded encoded = codec::encode(values[i], jobs[i].coded->tensor.dtype(),
                                                 options.compression, bases[i], out, options.deltas);
    jobs[i].chunk() = {.offset = used,
                       .size = static_cast<std::uint32_t>(encoded.size),
                       .crc = codec::crc32c(out.first(encoded.size)),
                       .base_crc = codec::needs_base(encoded.id) ? codec::crc32c(bases[i]) : 0,
                       .codec = encoded.id};
    used += encoded.size;
  }
  return used;
}

}  // namespace

std::uint64_t write_coded(std::span<Coded> tensors, std::uint64_t offset, const Framing& framing,
                          io::Target& target, const WriteOptions& options, Control& control) {
  std::vector<Job> jobs;
  std::vector<std::pair<std::size_t, std::uint64_t>> frames;  // the first job, and the bytes of all
  bool all_plain = true;
  bool any_far = false;
  for (Coded& coded : tensors) {
    coded.tensor = streamable(coded.tensor);
    if (coded.base) coded.base = streamable(*coded.base);
    all_plain = all_plain && is_plain_memory(coded.tensor) && (!coded.base || is_plain_memory(*coded.base));
    any_far = any_far || is_far(coded.tensor) || (coded.base && is_far(*coded.base));
    const std::uint64_t total = coded.tensor.byte_size();
    coded.chunks.resize(divide_up(total, kChunkBytes));
    control.expect(total);
    for (std::uint64_t position = 0; position < total; position += kChunkBytes) {
      const std::uint64_t size = std::min(kChunkBytes, total - position);
      if (frames.empty() || frames.back().second + size > sizes().window) frames.emplace_back(jobs.size(), 0);
      frames.back().second += size;
      jobs.push_back({&coded, position, size});
    }
  }

  const int windows_each = all_plain ? 1 : options.base.is_null() ? 2 : 3;
  const int threads =
      control.threads(frames.size(), std::max(1, most_writers(options, windows_each, any_far)), any_far);
  std::vector<FrameBuffers> buffers(threads);
  Turns turns;
  control.run(frames.size(), threads, [&](std::size_t task, int worker) {
    const std::size_t last = task + 1 < frames.size() ? frames[task + 1].first : jobs.size();
    const std::span<const Job> mine(jobs.data() + frames[task].first, jobs.data() + last);
    std::span<std::byte> frame;
    std::size_t used = 0;
    std::uint64_t start = 0;
    const auto prepare = [&] {
      frame = buffers[worker].frame.get(framing.header_bytes + frames[task].second + io::kAlignment);
      used = encode(mine, options, frame, framing.header_bytes, buffers[worker]);
    };
    const auto place = [&] {
      start = offset;
      offset = used >= kLeastPadded ? round_up(start + used, io::kAlignment) : start + used;
      frame = frame.first(offset - start);
      std::ranges::fill(frame.subspan(used), std::byte{0});
      framing.fill_header(frame.first(framing.header_bytes), offset);
      if (!target.is_seekable()) target.write(start, frame);
    };
    if (!turns.take(task, prepare, place)) return;
    if (target.is_seekable()) target.write(start, frame);
    for (const Job& job : mine) job.chunk().offset += start;
    control.advance(frames[task].second);
  });
  return offset;
}

}  // namespace keg::engine
