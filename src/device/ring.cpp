#include "device/ring.hpp"

#include <cassert>
#include <cstring>

#include "core/bytes.hpp"
#include "device/box.hpp"

namespace keg::device {
namespace {

constexpr std::uint64_t kCacheLine = 64;

// `visit` gets each box of a range, and how many of the range's bytes come before it.
template <class Visit>
void for_each_box(const Tensor& tensor, std::uint64_t position, std::uint64_t size, const Visit& visit) {
  const Runs runs(tensor);
  for (std::uint64_t done = 0; done < size;) {
    const Box box(runs, position + done, size - done);
    visit(box, done);
    done += box.size();
  }
}

}  // namespace

bool Ring::Part::continues(const Part& last) const {
  return tensor == last.tensor && position == last.position + last.size &&
         (out == nullptr || out == last.out + last.size);
}

void Ring::Slot::release() noexcept {
  transfers.clear();
  if (pinned) driver->give_back(std::move(pinned));
}

void Ring::download(const Tensor& tensor, std::uint64_t position, std::span<std::byte> out) {
  Part part{&tensor, position, out.size(), out.data()};
  place(part);
  add(part);
}

void Ring::finish() {
  turn();
  turn();
}

std::byte* Ring::place(Part& part) {
  assert(part.size <= kPinnedBytes);
  if (const std::vector<Part>& parts = slots_[current_].parts; !parts.empty()) {
    const Part& last = parts.back();
    part.at = round_up(last.at + last.size, part.continues(last) ? 1 : kCacheLine);
    if (fits(part.at, part.size, kPinnedBytes) && part.tensor->device().type == last.tensor->device().type) {
      return slots_[current_].pinned.get() + part.at;
    }
    turn();
  }
  Slot& slot = slots_[current_];
  if (Driver& driver = driver_for(part.tensor->device()); !slot.pinned || slot.driver != &driver) {
    slot.release();
    slot.driver = &driver;
    slot.pinned = driver.take_pinned(part.tensor->device());
  }
  part.at = 0;
  return slot.pinned.get();
}

void Ring::add(const Part& part) {
  std::vector<Part>& parts = slots_[current_].parts;
  if (!parts.empty() && part.continues(parts.back())) {
    parts.back().size += part.size;
  } else {
    parts.push_back(part);
  }
}

void Ring::turn() {
  start(slots_[current_]);
  current_ = (current_ + 1) % slots_.size();
  complete(slots_[current_]);
}

void Ring::start(Slot& slot) {
  std::vector<Rows> copies;
  for (std::size_t i = 0; i < slot.parts.size(); ++i) {
    const Part& part = slot.parts[i];
    const Tensor& tensor = *part.tensor;
    std::byte* staged = slot.pinned.get() + part.at;
    if (tensor.is_dense()) {
      copies.push_back({tensor.data() + part.position, staged, part.size, 1, part.size, part.size});
    } else {
      for_each_box(tensor, part.position, part.size, [&](const Box& box, std::uint64_t before) {
        if (direction_ == Direction::kToDevice && !box.is_in_order()) {
          std::byte* dense = reordering_.get(box.size()).data();
          std::memcpy(dense, staged + before, box.size());
          box.to_staged(dense, staged + before);
        }
        box.add_copies(tensor.data(), staged + before, copies);
      });
    }
    const Queue queue = queue_of(tensor);
    if (i + 1 == slot.parts.size() || queue_of(*slot.parts[i + 1].tensor) != queue) {
      slot.transfers.push_back(slot.driver->start(queue, direction_, copies));
      copies.clear();
    }
  }
}

void Ring::complete(Slot& slot) const {
  for (const std::unique_ptr<Transfer>& transfer : slot.transfers) transfer->wait();
  slot.transfers.clear();
  if (direction_ == Direction::kToHost) {
    for (const Part& part : slot.parts) {
      const std::byte* staged = slot.pinned.get() + part.at;
      if (part.tensor->is_dense()) {
        std::memcpy(part.out, staged, part.size);
        continue;
      }
      for_each_box(*part.tensor, part.position, part.size, [&](const Box& box, std::uint64_t before) {
        box.to_dense(staged + before, part.out + before);
      });
    }
  }
  slot.parts.clear();
}

}  // namespace keg::device
