#include "series/follow/parts.hpp"

#include <algorithm>
#include <cstring>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "engine/chunk.hpp"
#include "engine/derived.hpp"
#include "engine/prefetch.hpp"
#include "engine/read.hpp"

namespace keg::series {
namespace {

using engine::Blob;
using engine::kChunkBytes;

struct ChunkJob {
  Part* part;
  std::size_t number;  // of the part
  std::size_t index;   // of the chunk
  bool is_stale = false;

  [[nodiscard]] std::uint64_t begin() const { return index * kChunkBytes; }
  [[nodiscard]] std::uint64_t size() const {
    return std::min(kChunkBytes, part->source.byte_size() - begin());
  }
  [[nodiscard]] ChunkChange& change() const { return part->chunks[index]; }

  // The newest first, down to one that stands alone or is a change to the held step. Empty if their sizes
  // differ.
  [[nodiscard]] std::vector<const Blob*> links() const {
    std::vector<const Blob*> chain{Tensor::Impl::of(part->source).blob.get()};
    while (codec::needs_base(chain.back()->chunks[index].codec) && chain.back()->below() != nullptr) {
      chain.push_back(chain.back()->below());
      if (chain.back()->size != chain[0]->size) return {};
    }
    return chain;
  }

  // Moves between the chunk's bytes and the held ones among them.
  [[nodiscard]] std::byte* origin_in(std::byte* chunk) const {
    return chunk - (static_cast<std::int64_t>(begin()) - part->first_byte);
  }
  [[nodiscard]] std::span<const std::byte> held_of(std::span<std::byte> chunk, io::Buffer& buffer) const {
    if (part->is_whole) return chunk;
    const std::span<std::byte> held = buffer.get(change().size);
    part->runs.gather(chunk.data(), change().position, held,
                      static_cast<std::int64_t>(begin()) - part->first_byte);
    return held;
  }
};

class ChunkReader {
 public:
  // Through the engine, from the start of each chain.
  void read_alone(std::span<ChunkJob> jobs) {
    std::uint64_t total = 0;
    for (const ChunkJob& job : jobs) total += job.size();
    std::byte* next = values_.get(total).data();
    std::vector<engine::Range> ranges;
    for (const ChunkJob& job : jobs)
      ranges.push_back({&job.part->source, job.begin(), job.size(), std::exchange(next, next + job.size())});
    engine::Control serial;
    engine::read_ranges(ranges, true, serial, true);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      const std::span<std::byte> values(ranges[i].to, ranges[i].size);
      finish(jobs[i], look_at_view(jobs[i]), values, codec::crc32c(values), nullptr);
    }
  }

  void read_on_held(std::span<ChunkJob> jobs) {
    std::vector<engine::Extent> extents;
    for (const ChunkJob& job : jobs) {
      for (const Blob* link : job.links()) {
        const engine::Chunk& chunk = link->chunks[job.index];
        if (link->reader->is_remote() && chunk.size != 0)
          extents.push_back({link->reader.get(), chunk.offset, chunk.offset + chunk.size});
      }
    }
    io::Prefetched prefetched;
    engine::prefetch(std::move(extents), 4 * sizes().task, prefetched);
    for (ChunkJob& job : jobs) job.is_stale = !apply_links(job);
  }

 private:
  std::span<const std::byte> look_at_view(const ChunkJob& job) {
    if (!job.part->view || job.part->is_blank) return {};
    const std::span<const std::byte> old = bytes_in(*job.part->view, job.change(), old_);
    job.change().found = codec::crc32c(old);
    return old;
  }

  // The checksum of the chunk at the held step. Empty if it is not known, or someone has changed the part.
  static std::optional<std::uint32_t> held_sum(const ChunkJob& job) {
    const Part& part = *job.part;
    if (part.is_blank) return {};
    if (part.view && part.is_whole) return job.change().found;
    if (part.before == nullptr || part.before->size() != part.chunks.size()) return {};
    const Sums sums = (*part.before)[job.index];
    return !part.view || sums.held == job.change().found ? std::optional(sums.whole) : std::nullopt;
  }

  // False if the chunk has to be read from the start of its chain.
  bool apply_links(const ChunkJob& job) {
    const std::vector<const Blob*> links = job.links();
    if (links.empty()) return false;
    const Part& part = *job.part;
    const std::span<const std::byte> old = look_at_view(job);
    const bool is_on_held = codec::needs_base(links.back()->chunks[job.index].codec);
    if (is_on_held && links.back()->base->was_given)
      links.back()->fail(Code::kBase, links.back()->base->problem);
    const std::optional<std::uint32_t> start = is_on_held ? held_sum(job) : 0;
    if (!start) return false;
    std::uint32_t sum = *start;
    // Where only some of the chunk is held, the rest of `values` means nothing.
    const bool has_all = !is_on_held || (part.view && part.is_whole);
    const std::span<std::byte> values = values_.get(job.size());
    std::byte* const touched = has_all || part.view ? nullptr : touched_.get(job.size()).data();

    bool is_filled = false;
    for (auto link = links.rbegin(); link != links.rend(); ++link) {
      const engine::Chunk& chunk = (*link)->chunks[job.index];
      if (codec::needs_base(chunk.codec) && sum != chunk.base_crc) return false;
      if (chunk.codec == codec::Id::kSame) continue;
      if (!has_all && chunk.codec != codec::Id::kOverwrite) return false;
      if (!std::exchange(is_filled, true) && is_on_held) {
        if (part.view) part.runs.scatter(job.origin_in(values.data()), job.change().position, old);
        if (touched != nullptr) std::memset(touched, 0, job.size());
      }
      const std::span<std::byte> stored = stored_.get(chunk.size);
      (*link)->reader->read(chunk.offset, stored);
      (*link)->check(chunk, stored.data());
      if (has_all) engine::decode_chunk(**link, chunk, stored.data(), values);
      if (!has_all && !codec::overwrite(stored, values, touched)) engine::fail_invalid(**link, chunk);
      const std::optional<std::uint32_t> said = codec::result_crc(chunk.codec, stored);
      sum = said && (!has_all || link + 1 != links.rend()) ? *said : codec::crc32c(values);
      if (said && sum != *said) return false;
    }
    if (is_filled) {
      finish(job, old, values, sum, touched);
    } else {
      job.part->after[job.index] = {sum, job.change().found};
    }
    return true;
  }

  void finish(const ChunkJob& job, std::span<const std::byte> old, std::span<std::byte> values,
              std::uint32_t sum, std::byte* touched) {
    Part& part = *job.part;
    const std::span<const std::byte> held = job.held_of(values, held_);
    part.after[job.index] = {sum, part.is_whole || !part.view ? sum : codec::crc32c(held)};
    const std::byte* marks =
        touched != nullptr ? job.held_of({touched, values.size()}, old_).data() : nullptr;
    job.change().patch = Patch(job.change().position, held, unit_of(part.source.dtype()),
                               old.empty() ? marks : held.data(), old.data());
  }

  io::Buffer values_;
  io::Buffer stored_;
  io::Buffer old_;
  io::Buffer held_;
  io::Buffer touched_;
};

std::vector<ChunkJob> list_jobs(const std::vector<Part*>& parts) {
  std::vector<ChunkJob> jobs;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Part& part = *parts[number];
    part.chunks.assign(divide_up(part.source.byte_size(), kChunkBytes), {});
    part.after.assign(part.chunks.size(), {});
    for (std::size_t index = 0; index < part.chunks.size(); ++index) {
      const ChunkJob job{&part, number, index};
      const std::int64_t offset = static_cast<std::int64_t>(job.begin()) - part.first_byte;
      job.change().position = part.runs.position_at(offset);
      job.change().size =
          part.runs.position_at(offset + static_cast<std::int64_t>(job.size())) - job.change().position;
      if (job.change().size != 0) jobs.push_back(job);
    }
  }
  return jobs;
}

// What a job adds to its task. A delta is small, so a request for one can serve many more chunks.
std::uint64_t weight_of(const ChunkJob& job, bool from_held, bool is_far) {
  if (!from_held || !is_far) return job.size();
  std::uint64_t stored = job.size() / 8;
  for (const Blob* link : job.links()) stored += link->chunks[job.index].size;
  return stored;
}

}  // namespace

std::span<const std::byte> bytes_in(const Tensor& view, const ChunkChange& chunk, io::Buffer& buffer) {
  if (view.is_dense()) return {view.data() + chunk.position, chunk.size};
  const std::span<std::byte> copy = buffer.get(chunk.size);
  copy_out(view, chunk.position, copy);
  return copy;
}

std::vector<std::size_t> find_changes(const std::vector<Part*>& parts, bool from_held,
                                      engine::Control& control) {
  std::vector<ChunkJob> jobs = list_jobs(parts);
  const bool is_far =
      std::ranges::any_of(parts, [](const Part* part) { return engine::is_far(part->source); });
  std::vector<std::size_t> starts;
  for (std::uint64_t i = 0, weight = 0; i < jobs.size(); weight += weight_of(jobs[i++], from_held, is_far)) {
    if (!starts.empty() && weight < sizes().task) continue;
    starts.push_back(i);
    weight = 0;
  }
  const std::size_t tasks = starts.size();
  starts.push_back(jobs.size());
  const int threads = control.threads(tasks, engine::kMostRequests, is_far);
  std::vector<ChunkReader> readers(threads);
  control.run(tasks, threads, [&](std::size_t task, int worker) {
    const std::span<ChunkJob> own(jobs.data() + starts[task], jobs.data() + starts[task + 1]);
    from_held ? readers[worker].read_on_held(own) : readers[worker].read_alone(own);
  });
  std::vector<std::size_t> stale;
  for (const ChunkJob& job : jobs) {
    if (job.is_stale && (stale.empty() || stale.back() != job.number)) stale.push_back(job.number);
  }
  return stale;
}

}  // namespace keg::series
