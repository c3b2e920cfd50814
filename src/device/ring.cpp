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

bool Ring::Piece::continues(const Piece& last) const {
  return tensor == last.tensor && position == last.position + last.size &&
         (out == nullptr || out == last.out + last.size);
}

void Ring::Slot::release() noexcept {
  transfers.clear();
  if (pinned) driver->give_back(std::move(pinned));
}

void Ring::download(const Tensor& tensor, std::uint64_t position, std::span<std::byte> out) {
  Piece piece{&tensor, position, out.size(), out.data()};
  place(piece);
  add(piece);
}

void Ring::finish() {
  turn();
  turn();
}

std::byte* Ring::place(Piece& piece) {
  assert(piece.size <= kPinnedBytes);
  if (const std::vector<Piece>& pieces = slots_[current_].pieces; !pieces.empty()) {
    const Piece& last = pieces.back();
    piece.at = round_up(last.at + last.size, piece.continues(last) ? 1 : kCacheLine);
    if (fits(piece.at, piece.size, kPinnedBytes) &&
        piece.tensor->device().type == last.tensor->device().type) {
      return slots_[current_].pinned.get() + piece.at;
    }
    turn();
  }
  Slot& slot = slots_[current_];
  if (Driver& driver = driver_for(piece.tensor->device()); !slot.pinned || slot.driver != &driver) {
    slot.release();
    slot.driver = &driver;
    slot.pinned = driver.take_pinned(piece.tensor->device());
  }
  piece.at = 0;
  return slot.pinned.get();
}

void Ring::add(const Piece& piece) {
  std::vector<Piece>& pieces = slots_[current_].pieces;
  if (!pieces.empty() && piece.continues(pieces.back())) {
    pieces.back().size += piece.size;
  } else {
    pieces.push_back(piece);
  }
}

void Ring::turn() {
  start(slots_[current_]);
  current_ = (current_ + 1) % slots_.size();
  complete(slots_[current_]);
}

void Ring::start(Slot& slot) {
  std::vector<Rows> copies;
  for (std::size_t i = 0; i < slot.pieces.size(); ++i) {
    const Piece& piece = slot.pieces[i];
    const Tensor& tensor = *piece.tensor;
    std::byte* staged = slot.pinned.get() + piece.at;
    if (tensor.is_dense()) {
      copies.push_back({tensor.data() + piece.position, staged, piece.size, 1, piece.size, piece.size});
    } else {
      for_each_box(tensor, piece.position, piece.size, [&](const Box& box, std::uint64_t before) {
        if (direction_ == Direction::kToDevice && !box.is_in_order()) {
          std::byte* dense = reordering_.get(box.size()).data();
          std::memcpy(dense, staged + before, box.size());
          box.to_staged(dense, staged + before);
        }
        box.add_copies(tensor.data(), staged + before, copies);
      });
    }
    const Queue queue = queue_of(tensor);
    if (i + 1 == slot.pieces.size() || queue_of(*slot.pieces[i + 1].tensor) != queue) {
      slot.transfers.push_back(slot.driver->start(queue, direction_, copies));
      copies.clear();
    }
  }
}

void Ring::complete(Slot& slot) const {
  for (const std::unique_ptr<Transfer>& transfer : slot.transfers) transfer->wait();
  slot.transfers.clear();
  if (direction_ == Direction::kToHost) {
    for (const Piece& piece : slot.pieces) {
      const std::byte* staged = slot.pinned.get() + piece.at;
      if (piece.tensor->is_dense()) {
        std::memcpy(piece.out, staged, piece.size);
        continue;
      }
      for_each_box(*piece.tensor, piece.position, piece.size, [&](const Box& box, std::uint64_t before) {
        box.to_dense(staged + before, piece.out + before);
      });
    }
  }
  slot.pieces.clear();
}

}  // namespace keg::device
