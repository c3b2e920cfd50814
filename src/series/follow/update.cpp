#include "series/follow/update.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "codec/checksum.hpp"
#include "core/tensor.hpp"
#include "formats/keg/keg.hpp"
#include "sets/chain.hpp"
#include "sets/commit.hpp"
#include "sets/manifest.hpp"
#include "sets/merge.hpp"

namespace keg::series {
namespace {

// A step's stored tensors, each a piece of its own, and the tree that they make.
struct StepPieces {
  std::vector<Piece> pieces;
  Value tree;
};

StepPieces open_pieces(const Location& series, const sets::Commit& commit, const sets::CommitRecord& record,
                       const sets::Save* held, const ReadOptions& options) {
  StepPieces step;
  std::vector<Piece> stored(1);
  const Location location = series.child(commit.file());
  if (record.files.size() > 1) {
    stored =
        sets::Shards(location, List(record.files.begin() + 1, record.files.end()), options, held).pieces();
    step.tree = sets::merge(stored, location.name());
  } else {
    const auto index = formats::native::open(sets::open_step(series, commit, record).reader, options);
    if (Value parent = sets::take_parent(*index); !parent.is_null())
      sets::open_parents(*index, location.name(), std::move(parent), store::Siblings(location), options,
                         held);
    stored[0].value = step.tree = index->take_tree();
  }
  for (const Piece& piece : stored) {
    for_each_leaf(piece.value, [&](const Path& rest, const Value& leaf) {
      if (!leaf.is_tensor()) return;
      Piece& one = step.pieces.emplace_back(Piece{piece.path, leaf, piece.whole, piece.offset});
      for (const Key& key : rest) one.path.push_back(key);
      one.offset.resize(leaf.as_tensor().shape().size());
    });
  }
  return step;
}

// Without a view. Empty if they share no element.
std::optional<Part> part_of(const Holding& holding, const Piece& piece) {
  const Tensor& source = piece.value.as_tensor();
  const Shape strides = dense_strides(source.shape());
  Shape start(strides.size());
  Shape shape(strides.size());
  std::int64_t first = 0;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    start[i] = std::max(holding.start[i], piece.offset[i]);
    shape[i] = std::min(holding.start[i] + holding.shape[i], piece.offset[i] + source.shape()[i]) - start[i];
    if (shape[i] <= 0) return {};
    first += (start[i] - piece.offset[i]) * strides[i];
  }
  const DType dtype = source.dtype();
  return Part{.holding = 0,
              .key = fmt::format("{} {} {} {} {} {}", holding.names[0], dtype.name(), to_string(piece.offset),
                                 to_string(source.shape()), to_string(start), to_string(shape)),
              .source = source,
              .first_byte = first / dtype.block_elements() * dtype.block_bytes(),
              .runs = Runs(dtype, shape, strides),
              .is_whole = shape == source.shape(),
              .start = start,
              .shape = shape};
}

// Runs `visit` for each chunk of the parts, on several threads.
void for_each_chunk(const std::vector<const Part*>& parts, engine::Control& control,
                    const std::function<void(const Part&, const ChunkChange&, io::Buffer&)>& visit) {
  constexpr std::size_t kChunksInTask = 16;
  std::vector<std::pair<const Part*, const ChunkChange*>> all;
  for (const Part* part : parts) {
    for (const ChunkChange& chunk : part->chunks) {
      if (chunk.size != 0) all.emplace_back(part, &chunk);
    }
  }
  const std::size_t tasks = (all.size() + kChunksInTask - 1) / kChunksInTask;
  std::vector<io::Buffer> buffers(control.threads(tasks, engine::kMostRequests));
  control.run(tasks, static_cast<int>(buffers.size()), [&](std::size_t task, int worker) {
    for (std::size_t i = task * kChunksInTask; i < std::min(all.size(), (task + 1) * kChunksInTask); ++i)
      visit(*all[i].first, *all[i].second, buffers[worker]);
  });
}

void apply_patches(const std::vector<const Part*>& parts, engine::Control& control) {
  for_each_chunk(parts, control, [](const Part& part, const ChunkChange& chunk, io::Buffer&) {
    chunk.patch.apply(part.view.value());
  });
}

}  // namespace

Update::Update(const Location& series, const sets::Commit& commit, const Held& held,
               const FollowOptions& options, bool keeps_own)
    : commit_(commit), name_(fmt::format("{}: step {}", series.name(), commit.step)) {
  const ReadOptions reading{
      .threads = options.threads, .limits = options.limits, .cancelled = options.cancelled};
  engine::Control control(reading);
  const sets::CommitRecord record = sets::read_record(series, commit);
  // From there on, the chain is less to read than all of it. From anywhere else there is no way but that.
  const bool from_held = held.commit && held.commit->term == commit.term &&
                         held.commit->step >= commit.root && held.commit->step < commit.step;
  const StepPieces step = open_pieces(series, commit, record, from_held ? &*held.commit : nullptr, reading);

  holdings_ = choose_holdings(step.tree, options, name_);
  is_blank_.resize(holdings_.size());
  if (options.into.is_null() && (keeps_own || record.deltas != Deltas::kOverwrite)) give_own_memory(held);
  stage_difficult_ones(control);
  add_parts(step.pieces, held);
  if (const auto sliced = std::ranges::find(parts_, false, &Part::is_whole);
      sliced != parts_.end() && record.deltas == Deltas::kSmallest) {
    fail(Code::kUnsupported,
         "{}: tensor {}: its deltas need all of their base. To follow a slice, save the series with "
         "deltas=\"overwrite\"",
         printable(name_), quote(holdings_[sliced->holding].names[0]));
  }

  std::vector<Part*> reading_now(parts_.size());
  std::ranges::transform(parts_, reading_now.begin(), [](Part& part) { return &part; });
  if (const std::vector<std::size_t> stale = find_changes(reading_now, from_held, control); !stale.empty()) {
    std::vector<Part> read = std::exchange(parts_, {});
    add_parts(open_pieces(series, commit, record, nullptr, reading).pieces, held);
    reading_now.clear();
    for (const std::size_t i : stale) {
      read[i].source = parts_.at(i).source;
      reading_now.push_back(&read[i]);
    }
    find_changes(reading_now, false, control);
    parts_ = std::move(read);
  }
  for (Part& part : parts_) part.source = {};
  finish_staged(control);
}

void Update::give_own_memory(const Held& held) {
  for (std::size_t i = 0; i < holdings_.size(); ++i) {
    Holding& holding = holdings_[i];
    const Value* old = held.own.find(holding.names[0]);
    is_blank_[i] = old == nullptr || old->as_tensor().dtype() != holding.dtype ||
                   old->as_tensor().shape() != holding.shape;
    holding.live = is_blank_[i] ? Tensor::empty(holding.dtype, holding.shape) : old->as_tensor();
    own_.insert(holding.names[0], holding.live->with_attributes(holding.attributes));
  }
}

// A tensor on a device, or one that shares memory with another, is patched in a copy. The engine then writes
// that as it would in a load.
void Update::stage_difficult_ones(engine::Control& control) {
  std::vector<std::pair<Footprint, std::size_t>> sorted;
  for (std::size_t i = 0; i < holdings_.size(); ++i) {
    if (const std::optional<Tensor>& live = holdings_[i].live; live && live->byte_size() != 0)
      sorted.emplace_back(footprint(*live), i);
  }
  std::ranges::sort(sorted, {}, [](const auto& one) { return one.first.begin; });
  overlaps_.resize(holdings_.size());
  for (std::size_t i = 1, furthest = 0; i < sorted.size(); ++i) {
    if (sorted[i].first.overlaps(sorted[furthest].first))
      overlaps_[sorted[i].second] = overlaps_[sorted[furthest].second] = true;
    if (sorted[i].first.end > sorted[furthest].first.end) furthest = i;
  }
  staged_.resize(holdings_.size());
  std::vector<engine::Copy> copies;
  for (const auto& [bytes, i] : sorted) {
    const Tensor& live = holdings_[i].live.value();
    if (!overlaps_[i] && live.device().type == Device::kCpu && !Tensor::Impl::of(live).big_endian) continue;
    copies.push_back({live, staged_[i].emplace(Tensor::empty(live.dtype(), live.shape()))});
  }
  engine::copy(copies, false, control);
}

void Update::add_parts(const std::vector<Piece>& pieces, const Held& held) {
  std::unordered_multimap<std::string_view, std::size_t> by_name;
  for (std::size_t i = 0; i < holdings_.size(); ++i) by_name.emplace(holdings_[i].stored_name, i);
  parts_of_.assign(holdings_.size(), {});
  for (const Piece& piece : pieces) {
    for (auto [entry, end] = by_name.equal_range(to_string(piece.path)); entry != end; ++entry) {
      const std::size_t i = entry->second;
      const Holding& holding = holdings_[i];
      std::optional<Part> part = part_of(holding, piece);
      if (!part) continue;
      part->holding = i;
      part->is_blank = is_blank_[i];
      std::vector<Slice> box;
      for (std::size_t axis = 0; axis < part->shape.size(); ++axis) {
        const std::int64_t start = part->start[axis] - holding.start[axis];
        box.push_back({start, start + part->shape[axis]});
      }
      if (holding.live) part->view = staged_[i].value_or(*holding.live).slice(box);
      if (const auto sums = held.sums.find(part->key); sums != held.sums.end()) part->before = &sums->second;
      parts_of_[i].push_back(parts_.size());
      parts_.push_back(std::move(*part));
    }
  }
}

void Update::finish_staged(engine::Control& control) {
  std::vector<const Part*> parts;
  std::vector<engine::Copy> copies;
  for (std::size_t i = 0; i < holdings_.size(); ++i) {
    const std::optional<Tensor>& staged = staged_[i];
    if (!staged) continue;
    for (const std::size_t part : parts_of_[i]) parts.push_back(&parts_[part]);
    const Tensor& live = holdings_[i].live.value();
    if (overlaps_[i] || count_in(i) != 0 || live.device().type == Device::kCpu)
      copies.push_back({*staged, live});
  }
  apply_patches(parts, control);
  try {
    filling_.emplace(copies, false, false, control);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", printable(name_), error.what()), error.os_error());
  }
}

Held Update::apply(int threads) {
  std::vector<const Part*> direct;
  Held held{commit_, {}, own_};
  for (const Part& part : parts_) {
    if (part.view && !staged_[part.holding]) direct.push_back(&part);
    if (!part.view || !part.is_whole) held.sums[part.key] = part.after;
  }
  engine::Control control(threads);
  // A patch leaves all else as it is, so that must still be what it was worked out from.
  if (own_.empty()) {
    for_each_chunk(direct, control, [&](const Part& part, const ChunkChange& chunk, io::Buffer& buffer) {
      if (chunk.patch.is_dense() || codec::crc32c(bytes_in(part.view.value(), chunk, buffer)) == chunk.found)
        return;
      fail(Code::kMismatch,
           "{}: tensor {} has been written to since the step was prepared. Nothing is committed: prepare it "
           "again",
           printable(name_), quote(holdings_[part.holding].names[0]));
    });
  }
  control.forbid_cancelling();
  filling_.value().run(control);
  apply_patches(direct, control);
  return held;
}

std::size_t Update::count_in(std::size_t holding) const {
  std::size_t count = 0;
  for (const std::size_t part : parts_of_[holding]) {
    for (const ChunkChange& chunk : parts_[part].chunks) count += chunk.patch.count();
  }
  return count;
}

std::vector<std::pair<std::size_t, std::string>> Update::changed() const {
  std::vector<std::pair<std::size_t, std::string>> all;
  for (std::size_t i = 0; i < holdings_.size(); ++i) {
    if (count_in(i) == 0) continue;
    const DType dtype = holdings_[i].dtype;
    if (dtype.block_elements() != 1 || std::cmp_not_equal(dtype.block_bytes(), unit_of(dtype))) {
      fail(Code::kUnsupported,
           "{}: tensor {}: the changes of {} values cannot be listed. Leave it out with the option `names`",
           printable(name_), quote(holdings_[i].names[0]), dtype.name());
    }
    for (const std::string& name : holdings_[i].names) all.emplace_back(i, name);
  }
  return all;
}

Change Update::change_of(std::size_t number, const std::string& name) const {
  const Holding& holding = holdings_[number];
  const std::size_t unit = unit_of(holding.dtype);
  const Shape size{static_cast<std::int64_t>(count_in(number))};
  const Attributes attributes{.framework = holding.attributes.framework,
                              .dtype_spelling = holding.attributes.dtype_spelling};
  const Change change{name,
                      Tensor::empty(DType::kI64, size).with_attributes({.framework = attributes.framework}),
                      Tensor::empty(holding.dtype, size).with_attributes(attributes)};
  const std::span<std::int64_t> indices = change.indices.values<std::int64_t>();
  std::byte* const values = change.values.data();
  const Shape strides = dense_strides(holding.whole);
  std::size_t next = 0;
  for (const std::size_t i : parts_of_[number]) {
    const Part& part = parts_[i];
    const Runs in_whole(DType::kU8, part.shape, strides);
    const std::int64_t first =
        std::inner_product(strides.begin(), strides.end(), part.start.begin(), std::int64_t{0});
    for (const ChunkChange& chunk : part.chunks) {
      chunk.patch.for_each([&](std::uint64_t place, const std::byte* value) {
        indices[next] =
            first + (in_whole.is_one_run() ? static_cast<std::int64_t>(place) : in_whole.offset_of(place));
        std::memcpy(values + next++ * unit, value, unit);
      });
    }
  }
  if (std::ranges::is_sorted(indices)) return change;

  // The pieces of a tensor that was saved by columns take turns.
  std::vector<std::pair<std::int64_t, std::uint64_t>> pairs(indices.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    pairs[i].first = indices[i];
    std::memcpy(&pairs[i].second, values + i * unit, unit);
  }
  std::ranges::sort(pairs);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    indices[i] = pairs[i].first;
    std::memcpy(values + i * unit, &pairs[i].second, unit);
  }
  return change;
}

}  // namespace keg::series
