#include "engine/write.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"
#include "formats/keg/frames.hpp"
#include "formats/keg/framing.hpp"
#include "formats/keg/keg.hpp"
#include "io/memory.hpp"

namespace keg::formats::native {
namespace {

using engine::Layout;

// A page for what is worth mapping by itself, a cache line for the rest, and no more than a tiny tensor's
// size.
std::uint64_t alignment_for(const Tensor& tensor) {
  const std::uint64_t size = tensor.byte_size();
  return size >= engine::kChunkBytes ? io::kAlignment : std::min<std::uint64_t>(std::bit_ceil(size), 64);
}

void put(Layout& layout, std::uint64_t offset, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, layout.framing(offset, bytes.size()).begin());
}

// The index and its page table, with room for the locator on the side that has it.
Locator add_index(Layout& layout, Bytes index, bool index_first) {
  const std::uint64_t size = index.size();
  const std::array<std::byte, kLocatorBytes> blank{};
  index.resize(size + page_table_bytes(size));
  if (index_first) layout.add_unsealed(blank);
  const std::uint64_t offset = layout.add_unsealed(index);
  if (!index_first) layout.add_unsealed(blank);
  return {.index_offset = offset, .index_size = size};
}

void seal_index(Layout& layout, Locator locator, bool index_first) {
  const std::uint64_t table_at = locator.index_offset + locator.index_size;
  const std::uint64_t table_size = page_table_bytes(locator.index_size);
  locator.page_table_crc = fill_page_table(layout.framing(locator.index_offset, locator.index_size),
                                           layout.framing(table_at, table_size));
  put(layout, index_first ? locator.index_offset - kLocatorBytes : table_at + table_size,
      make_locator(locator));
}

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  if (!is_coded(options)) {
    Layout layout = lay_out(tree, options, false);
    return engine::write(layout, target(), options);
  }
  FrameWriter writer(target(), options);
  const std::vector<std::size_t> numbers = writer.add({}, tree);
  std::size_t next = 0;
  writer.finish(tree, [&](const Tensor&) { return numbers[next++]; });
}

bool recognise(const io::Reader& /*reader*/, std::string_view head) {
  return head.starts_with(kMagic.substr(0, 4));
}

}  // namespace

bool is_coded(const WriteOptions& options) {
  return options.compression != Compression::kNone || !options.base.is_null();
}

Layout code_message(const Value& tree, const WriteOptions& options, io::Target& data) {
  FrameWriter writer(data, options, true);
  const std::vector<std::size_t> numbers = writer.add({}, tree);
  std::size_t next = 0;
  return writer.finish_message(tree, [&](const Tensor&) { return numbers[next++]; });
}

Layout lay_out(const Value& tree, const WriteOptions& options, bool index_first) {
  std::vector<const Tensor*> tensors;
  for_each_tensor(tree, [&](const Tensor& tensor) { tensors.push_back(&tensor); });
  const std::vector<std::size_t> first = first_tied(tensors);

  // Offsets count from the file's start, or in a message from where the data starts.
  std::vector<Stored> stored(tensors.size());
  std::uint64_t end = index_first ? 0 : kHeaderBytes + kLinkBytes;
  std::uint64_t largest_alignment = 1;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (first[i] != i) continue;
    largest_alignment = std::max(largest_alignment, alignment_for(*tensors[i]));
    stored[i].offset = round_up(end, alignment_for(*tensors[i]));
    Layout::expect_room(stored[i].offset, *tensors[i]);
    end = stored[i].offset + tensors[i]->byte_size();
  }
  std::size_t next = 0;
  Bytes index = encode_index(
      tree, options.metadata, stored, [&](const Tensor&) { return first[next++]; }, options.limits);

  Layout layout(engine::Checksum::kChunks);
  layout.add(make_header(index_first));
  layout.add(make_link({}));
  Locator locator;
  std::vector<std::uint32_t> checksums_at;
  const auto add_tensors = [&] {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (first[i] != i) continue;
      layout.align(alignment_for(*tensors[i]));
      layout.add(*tensors[i]);
      checksums_at.push_back(stored[i].checksums_at);
    }
  };
  if (!index_first) add_tensors();
  locator = add_index(layout, std::move(index), index_first);
  if (index_first) {
    layout.align(largest_alignment);
    locator.data_offset = layout.end();
    add_tensors();
  }
  put(layout, kHeaderBytes, make_link({layout.end(), true}));

  layout.seal = [locator, index_first, checksums_at = std::move(checksums_at)](Layout& written) {
    const std::span<std::byte> bytes = written.framing(locator.index_offset, locator.index_size);
    for (std::size_t i = 0; i < checksums_at.size(); ++i) {
      std::ranges::copy(std::as_bytes(written.checksums(i)), bytes.begin() + checksums_at[i]);
    }
    seal_index(written, locator, index_first);
  };
  return layout;
}

FrameWriter::FrameWriter(io::Target& target, const WriteOptions& options, bool for_message)
    : target_(target),
      options_(options),
      control_(options),
      base_(tensors_by_name(options.base)),
      for_message_(for_message) {
  if (for_message) return;
  target_.write(0, make_header(false));
  offset_ = kHeaderBytes;
}

std::vector<std::size_t> FrameWriter::add(const Path& path, const Value& value) {
  std::vector<const Tensor*> tensors;
  std::vector<const TensorsByName::value_type*> bases;
  for_each_leaf(value, [&](const Path& rest, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    tensors.push_back(&leaf.as_tensor());
    bases.push_back(nullptr);
    if (base_.empty()) return;
    const auto found =
        base_.find(to_string(path) + (path.empty() || rest.empty() ? "" : ".") + to_string(rest));
    // A base in the tensor's own memory has changed along with it, so the state that it stood for is gone.
    if (found != base_.end() && found->second != nullptr &&
        found->second->dtype() == leaf.as_tensor().dtype() &&
        !share_origin(*found->second, leaf.as_tensor())) {
      bases.back() = &*found;
    }
  });

  std::vector<std::size_t> numbers = first_tied(tensors);
  // Tied tensors are a change to the first of their names that the base has.
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (bases[numbers[i]] == nullptr) bases[numbers[i]] = bases[i];
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (numbers[i] != i) {
      numbers[i] = numbers[numbers[i]];
      continue;
    }
    Layout::expect_room(data_bytes_ + waiting_bytes_, *tensors[i]);
    numbers[i] = stored_.size();
    stored_.emplace_back();
    waiting_.push_back({*tensors[i]});
    waiting_bytes_ += tensors[i]->byte_size();
    if (bases[i] != nullptr) {
      stored_.back().base_name = bases[i]->first;
      waiting_.back().base = *bases[i]->second;
    }
  }
  return numbers;
}

Map FrameWriter::needed_base() const {
  Map needed;
  for (const Stored& stored : stored_) {
    const auto found = base_.find(stored.base_name);
    if (found != base_.end() && found->second != nullptr) needed.insert(found->first, *found->second);
  }
  return needed;
}

void FrameWriter::copy_waiting() {
  for (; copied_ < waiting_.size(); ++copied_) {
    Tensor& tensor = waiting_[copied_].tensor;
    if (tensor.is_lazy()) continue;
    const engine::Copy copy{tensor, Tensor::empty(tensor.dtype(), tensor.shape())};
    engine::Control serial;
    engine::copy({&copy, 1}, true, serial);
    tensor = copy.to;
  }
}

void FrameWriter::flush() {
  if (waiting_.empty()) return;
  const std::span<Stored> stored = std::span(stored_).last(waiting_.size());
  is_coded(options_) ? write_coded(stored) : write_plain(stored);
  waiting_.clear();
  copied_ = 0;
  data_bytes_ += std::exchange(waiting_bytes_, 0);
}

void FrameWriter::write_plain(std::span<Stored> stored) {
  Layout layout(engine::Checksum::kChunks, offset_);
  layout.add(make_link({}));
  for (std::size_t i = 0; i < stored.size(); ++i) {
    layout.align(alignment_for(waiting_[i].tensor));
    stored[i].offset = layout.end();
    layout.add(waiting_[i].tensor);
  }
  put(layout, offset_, make_link({layout.end(), false}));
  engine::write_part(layout, target_, options_, control_);
  offset_ = layout.end();
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const std::span<const std::uint32_t> sums = layout.checksums(i);
    checksums_.insert(checksums_.end(), sums.begin(), sums.end());
    checksum_counts_.push_back(sums.size());
  }
}

void FrameWriter::write_coded(std::span<Stored> stored) {
  const auto fill_link = [](std::span<std::byte> header, std::uint64_t end) {
    std::copy_n(make_link({end, false}).begin(), header.size(), header.begin());
  };
  const engine::Framing framing{for_message_ ? 0 : kLinkBytes, fill_link};
  offset_ = engine::write_coded(waiting_, offset_, framing, target_, options_, control_);
  for (std::size_t i = 0; i < stored.size(); ++i) stored[i].chunks = std::move(waiting_[i].chunks);
}

void FrameWriter::finish(const Value& tree, const std::function<std::size_t(const Tensor&)>& number_of) {
  flush();
  Bytes index = encode_index(tree, options_.metadata, stored_, number_of, options_.limits);
  std::span<const std::uint32_t> sums = checksums_;
  for (std::size_t i = 0; i < checksum_counts_.size(); ++i) {
    std::ranges::copy(std::as_bytes(sums.first(checksum_counts_[i])),
                      index.begin() + stored_[i].checksums_at);
    sums = sums.subspan(checksum_counts_[i]);
  }
  Layout layout(engine::Checksum::kNone, offset_);
  layout.add(make_link({}));
  seal_index(layout, add_index(layout, std::move(index), false), false);
  put(layout, offset_, make_link({layout.end(), true}));
  if (data_bytes_ - std::min(data_bytes_, layout.end()) > options_.limits.max_inflated_bytes) {
    fail(Code::kLimit, "the file would grow by more than {} bytes when read (the limit max_inflated_bytes)",
         options_.limits.max_inflated_bytes);
  }
  engine::write_part(layout, target_, options_, control_);
}

Layout FrameWriter::finish_message(const Value& tree,
                                   const std::function<std::size_t(const Tensor&)>& number_of) {
  flush();
  Layout layout;
  layout.add(make_header(true));
  layout.add(make_link({}));
  Locator locator =
      add_index(layout, encode_index(tree, options_.metadata, stored_, number_of, options_.limits), true);
  layout.align(64);
  locator.data_offset = layout.end();
  put(layout, kHeaderBytes, make_link({layout.end() + offset_, true}));
  seal_index(layout, locator, true);
  return layout;
}

const Format kFormat{"keg", {".keg"}, recognise, open, write, true, true};

}  // namespace keg::formats::native
