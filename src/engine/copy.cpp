#include <algorithm>
#include <cassert>
#include <forward_list>
#include <numeric>
#include <utility>

#include "core/footprint.hpp"
#include "core/sizes.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"
#include "engine/devices.hpp"
#include "engine/read.hpp"

// Filling tensors that exist already.
namespace keg::engine {
namespace {

// What reading a tensor takes from memory.
struct Needs {
  // The tensor in memory at the bottom of a chain of deltas, or the tensor itself.
  const Tensor* root = nullptr;
  // Whether every link has the same bytes in the same places.
  bool lines_up = true;
  // Whether the stored bytes of any link lie in memory that is to be written.
  bool stored_bytes_change = false;
};

// On a device each chunk goes to the host and back, so any strides will do.
bool can_change_in_place(const Tensor& base, const Tensor& to) {
  if (device::is_on_device(to) && base.is_tied_to(to)) return true;
  return base.is_dense() && to.is_dense() && base.data() == to.data() && base.byte_size() == to.byte_size();
}

// The memory that a call writes, as clusters of destinations that overlap each other.
class Destinations {
 public:
  explicit Destinations(std::span<const Copy> copies) : cluster_of_(copies.size()) {
    std::vector<std::pair<Footprint, std::size_t>> sorted;
    sorted.reserve(copies.size());
    for (const Copy& copy : copies) sorted.emplace_back(footprint(copy.to), sorted.size());
    std::ranges::sort(sorted, {}, [](const auto& one) { return one.first.begin; });
    for (const auto& [bytes, i] : sorted) {
      if (clusters_.empty() || clusters_.back().bytes.end <= bytes.begin) clusters_.push_back({bytes});
      Cluster& cluster = clusters_.back();
      cluster.bytes.end = std::max(cluster.bytes.end, bytes.end);
      ++cluster.members;
      cluster_of_[i] = clusters_.size() - 1;
    }
  }

  [[nodiscard]] bool are_apart() const { return clusters_.size() == cluster_of_.size(); }
  [[nodiscard]] bool is_alone(std::size_t copy) const { return clusters_[cluster_of_[copy]].members == 1; }
  // How many earlier copies of its cluster there are. Ask once for each copy, in order.
  std::size_t take_turn(std::size_t copy) { return clusters_[cluster_of_[copy]].turns++; }

  [[nodiscard]] bool overlap(Footprint bytes) const {
    const auto after = std::ranges::partition_point(
        clusters_, [&](const Cluster& one) { return one.bytes.end <= bytes.begin; });
    return after != clusters_.end() && after->bytes.overlaps(bytes);
  }

  [[nodiscard]] Needs needs_of(const Tensor& source) const {
    Needs needs{&source};
    while (needs.root != nullptr && needs.root->is_lazy()) {
      const Tensor::Impl& lazy = Tensor::Impl::of(*needs.root);
      const Blob& blob = *lazy.blob;
      needs.lines_up =
          needs.lines_up && needs.root->is_dense() && lazy.offset == 0 && blob.size == source.byte_size();
      if (const auto memory = reinterpret_cast<std::uintptr_t>(blob.reader->memory()); memory != 0) {
        needs.stored_bytes_change =
            needs.stored_bytes_change || overlap({memory, memory + blob.reader->size()});
      }
      needs.root = blob.base && blob.base->tensor ? &*blob.base->tensor : nullptr;
    }
    return needs;
  }

 private:
  struct Cluster {
    Footprint bytes;
    std::size_t members = 0;
    std::size_t turns = 0;
  };
  std::vector<Cluster> clusters_;  // by address
  std::vector<std::size_t> cluster_of_;
};

void copy_to_dense(std::span<const Copy> copies, bool verify, Control& control) {
  std::vector<Range> ranges;
  ranges.reserve(copies.size());
  for (const auto& [from, to] : copies) {
    if (is_plain_memory(to)) ranges.push_back({&from, 0, from.byte_size(), to.data()});
  }
  read_wholes(std::move(ranges), verify, control);
}

Tensor dense_copy(const Tensor& from, bool verify, Control& control) {
  const Copy copy{from, Tensor::empty(from.dtype(), from.shape())};
  copy_to_dense({&copy, 1}, verify, control);
  return copy.to;
}

void copy_all(std::span<const Copy> copies, bool verify, Control& control) {
  assert(!destinations_overlap(copies));
  copy_to_dense(copies, verify, control);
  for (const auto& [from, to] : copies) {
    if (!to.is_dense() && !device::is_on_device(to)) copy_elements(dense_copy(from, verify, control), to);
  }
  copy_to_devices(copies, verify, control);
}

}  // namespace

void read_wholes(std::vector<Range> ranges, bool verify, Control& control) {
  std::forward_list<Tensor> reordered;
  for (Range& range : ranges) {
    if (is_streamable(*range.tensor)) continue;
    if (range.size < sizes().task) {
      range.tensor = &reordered.emplace_front(streamable(*range.tensor, verify));
    } else {
      const Tensor in_memory = read_in_stored_order(*range.tensor, verify, control);
      const Range now{&in_memory, 0, std::exchange(range.size, 0), range.to};
      read_ranges({&now, 1}, verify, control);
    }
  }
  read_ranges(ranges, verify, control);
}

bool destinations_overlap(std::span<const Copy> copies) {
  return copies.size() > 1 && !Destinations(copies).are_apart();
}

void copy(std::span<const Copy> copies, bool verify, Control& control) {
  for (const auto& [from, to] : copies) {
    assert(from.dtype() == to.dtype() && from.shape() == to.shape() && !to.is_lazy());
    if (device::is_on_device(from)) device::expect_usable(from);
    if (device::is_on_device(to)) device::expect_usable(to);
  }

  // The copies of one round touch no common memory, so their threads may make them in any order.
  std::vector<std::vector<Copy>> rounds(1);
  rounds[0].reserve(copies.size());
  Destinations destinations(copies);
  bool changes_a_base = false;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    Copy copy = copies[i];
    if (copy.to.byte_size() == 0 || (destinations.is_alone(i) && copy.from.is_tied_to(copy.to))) continue;
    // A source that is about to be written is read beforehand. The exception is a delta whose base is its own
    // destination and nobody else's, which is applied where it lies, chunk by chunk.
    const Needs needs = destinations.needs_of(copy.from);
    const bool root_changes = needs.root != nullptr && destinations.overlap(footprint(*needs.root));
    const bool base_changes = root_changes && copy.from.is_lazy();
    const bool in_place = base_changes && needs.lines_up && destinations.is_alone(i) &&
                          can_change_in_place(*needs.root, copy.to);
    if (needs.stored_bytes_change || (root_changes && !in_place)) {
      copy.from = dense_copy(copy.from, verify || base_changes, control);
    }
    changes_a_base = changes_a_base || base_changes;
    const std::size_t turn = destinations.take_turn(i);
    if (turn == rounds.size()) rounds.emplace_back();
    rounds[turn].push_back(std::move(copy));
  }

  if (changes_a_base) {
    std::vector<Tensor> sources;
    for (const std::vector<Copy>& round : rounds) {
      for (const Copy& copy : round) sources.push_back(copy.from);
    }
    engine::verify(sources, control);
    // Stopping now would leave tensors that are neither the base nor the result.
    control.forbid_cancelling();
  }
  for (const std::vector<Copy>& round : rounds) copy_all(round, verify, control);
}

}  // namespace keg::engine
