#include <algorithm>
#include <cassert>
#include <forward_list>
#include <map>
#include <numeric>
#include <utility>

#include "core/footprint.hpp"
#include "core/sizes.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"
#include "engine/check.hpp"
#include "engine/derived.hpp"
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
      for (const Tensor& input :
           blob.derivation ? std::span(blob.derivation->inputs) : std::span<const Tensor>()) {
        const Needs inner = needs_of(input);
        needs.stored_bytes_change = needs.stored_bytes_change || inner.stored_bytes_change ||
                                    (inner.root != nullptr && overlap(footprint(*inner.root)));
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

[[noreturn]] void refuse_tied(const Tensor& a, const Tensor& b) {
  constexpr std::string_view kProblem =
      "differ, but their destinations are the same memory: untie those, or leave one out";
  const Blob* one = Tensor::Impl::of(a).blob.get();
  const Blob* another = Tensor::Impl::of(b).blob.get();
  if (one == nullptr || another == nullptr) fail(Code::kMismatch, "two {} tensors {}", describe(a), kProblem);
  one->reader->fail(Code::kMismatch, "tensors {} and {} {}", quote(one->name), quote(another->name),
                    kProblem);
}

// The bytes that a copy would leave in a destination that has no gaps.
Tensor rehearsed(const Copy& copy, bool verify, Control& control) {
  const Tensor& to = copy.to;
  Tensor bytes = Tensor::empty(DType::kU8, {static_cast<std::int64_t>(to.byte_size())});
  const Copy aside{copy.from, Tensor::share(nullptr, bytes.data() - Runs(to).extent().first, to.dtype(),
                                            to.shape(), {to.strides(), Tensor::Impl::of(to).big_endian})};
  copy_all({&aside, 1}, verify, control);
  return bytes;
}

// Views such as a matrix and its transpose must agree as well.
void expect_views_agree(std::span<const Copy> copies, bool verify, Control& control) {
  std::map<std::pair<std::uintptr_t, std::uintptr_t>, const Copy*> first;
  for (const Copy& copy : copies) {
    const Footprint bytes = footprint(copy.to);
    if (bytes.empty() || bytes.end - bytes.begin != copy.to.byte_size()) continue;
    const Copy* other = first.try_emplace({bytes.begin, bytes.end}, &copy).first->second;
    if (other != &copy && rehearsed(*other, verify, control) != rehearsed(copy, verify, control))
      refuse_tied(other->from, copy.from);
  }
}

// Of the copies into one view, only the last is needed.
void drop_repeats(std::vector<Copy>& copies, bool verify, Control& control) {
  std::ranges::reverse(copies);
  std::vector<const Tensor*> destinations;
  destinations.reserve(copies.size());
  for (const Copy& copy : copies) destinations.push_back(&copy.to);
  const std::vector<std::size_t> first = first_tied(destinations);
  std::vector<Copy> kept;
  for (std::size_t i = copies.size(); i-- > 0;) {
    const Tensor& from = copies[i].from;
    const Tensor& other = copies[first[i]].from;
    if (first[i] == i) {
      kept.push_back(copies[i]);
    } else if (!from.is_tied_to(other) && !have_same_values(from, other, verify, control)) {
      refuse_tied(from, other);
    }
  }
  copies = std::move(kept);
  expect_views_agree(copies, verify, control);
}

}  // namespace

void read_wholes(std::vector<Range> ranges, bool verify, Control& control) {
  std::forward_list<Tensor> reordered;
  for (Range& range : ranges) {
    if (is_streamable(*range.tensor)) continue;
    if (range.size < sizes().task) {
      range.tensor = &reordered.emplace_front(streamable(*range.tensor));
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

Filling::Filling(std::span<const Copy> given, bool verify, bool check_first, Control& control)
    : rounds_(1), verify_(verify), is_checked_(check_first) {
  std::vector<Copy> copies(given.begin(), given.end());
  Staging staging;
  for (auto& [from, to] : copies) {
    assert(from.dtype() == to.dtype() && from.shape() == to.shape() && !to.is_lazy());
    if (device::is_on_device(from)) device::expect_usable(from);
    if (device::is_on_device(to)) device::expect_usable(to);
    if (check_first) from = staging.staged(from);
  }
  Destinations destinations(copies);
  if (!destinations.are_apart()) {
    drop_repeats(copies, verify, control);
    destinations = Destinations(copies);
  }

  rounds_[0].reserve(copies.size());
  bool changes_a_base = false;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    Copy& copy = copies[i];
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
    if (turn == rounds_.size()) rounds_.emplace_back();
    rounds_[turn].push_back(std::move(copy));
  }

  // A delta that stopped halfway would leave tensors that are neither the base nor the result.
  is_checked_ = check_first || changes_a_base;
  if (!is_checked_) return;
  std::vector<Copy> all;
  for (std::vector<Copy>& round : rounds_) {
    for (Copy& copy : round) {
      if (!check_first) copy.from = staging.staged(copy.from);
      all.push_back(copy);
    }
  }
  check(all, verify || changes_a_base, control);
  staging.start_again();
}

void Filling::write(Control& control) const {
  if (is_checked_) control.forbid_cancelling();
  for (const std::vector<Copy>& round : rounds_) copy_all(round, verify_, control);
}

void Filling::run(Control& control) const {
  try {
    write(control);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("{}. The destinations now hold a mix of old and new values", error.what()),
                error.os_error());
  }
}

void copy(std::span<const Copy> copies, bool verify, Control& control) {
  Filling(copies, verify, false, control).write(control);
}

}  // namespace keg::engine
