#include "device/decoding.hpp"

#include "core/bytes.hpp"

namespace keg::device {
namespace {

// A buffer holds stored bytes, and at its end the list of their chunks.
constexpr std::size_t kMostChunks = 64;
constexpr std::uint64_t kListAt = kPinnedBytes - kMostChunks * sizeof(CodedChunk);

}  // namespace

std::span<CodedChunk> Decoding::Slot::chunks() const {
  return {reinterpret_cast<CodedChunk*>(pinned.get() + kListAt), blames.size()};
}

std::byte* Decoding::place(Queue queue, CodedChunk& chunk) {
  Driver& driver = driver_for(queue.device);
  if (queue != queue_) {
    finish();
    // The device decodes beside the caller's stream, so what is on that stream has to end first.
    driver.start(queue, Direction::kToDevice, {})->wait();
    queue_ = queue;
  }
  if (const Slot& slot = slots_[current_];
      slot.blames.size() == kMostChunks || !fits(slot.used, chunk.stored_size, kListAt)) {
    turn();
  }
  Slot& slot = slots_[current_];
  slot.pinned.take_from(driver, queue.device);
  chunk.at = slot.used;
  return slot.pinned.get() + chunk.at;
}

void Decoding::add(const CodedChunk& chunk, Blame blame) {
  Slot& slot = slots_[current_];
  slot.blames.push_back(std::move(blame));
  std::construct_at(&slot.chunks().back(), chunk);
  slot.used = round_up(chunk.at + chunk.stored_size, 64);
}

void Decoding::finish() {
  turn();
  turn();
}

void Decoding::turn() {
  if (Slot& full = slots_[current_]; !full.blames.empty()) {
    const Device device = queue_->device;
    full.transfer = driver_for(device).start_decoding(device, {full.pinned.get(), full.used}, full.chunks());
  }
  current_ = (current_ + 1) % slots_.size();
  Slot& slot = slots_[current_];
  if (!slot.transfer) return;
  slot.transfer->wait();
  slot.transfer.reset();
  for (std::size_t i = 0; const CodedChunk& chunk : slot.chunks()) {
    if (!chunk.is_done) slot.blames[i](slot.pinned.get() + chunk.at);
    ++i;
  }
  slot.blames.clear();
  slot.used = 0;
}

}  // namespace keg::device
