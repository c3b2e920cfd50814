#include "net/slots.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "io/fork.hpp"
#include "io/memory.hpp"
#include "net/buffers.hpp"

namespace keg::net {
namespace {

struct Notice {
  static constexpr std::uint64_t kMagic = 0x0a4d485347454b89;  // "\x89KEGSHM\n"
  std::uint64_t magic = kMagic;
  std::uint64_t size = 0;
  std::uint32_t slot = 0;
  std::uint32_t is_new = 0;
  std::uint32_t zeros[9] = {};
  std::uint32_t crc = 0;

  [[nodiscard]] std::uint32_t sum() const {
    return codec::crc32c(std::as_bytes(std::span(this, 1)).first(offsetof(Notice, crc)));
  }
};

// A segment's first page holds its state, and the message follows.
enum State : std::uint32_t { kFree, kSent, kHeld };
constexpr std::uint64_t kMessageAt = io::kAlignment;

std::uint32_t& state_word(const io::SharedMemory& memory) {
  return *reinterpret_cast<std::uint32_t*>(memory.bytes().data());
}
std::uint32_t state_of(const io::SharedMemory& memory) { return std::atomic_ref(state_word(memory)).load(); }
void set_state(const io::SharedMemory& memory, State state) { std::atomic_ref(state_word(memory)) = state; }

// Sizes are rounded to a sixteenth, so that messages that differ a little can share a segment.
std::uint64_t segment_size(std::uint64_t message) {
  return kMessageAt + round_up(message, std::max(io::kAlignment, std::bit_floor(message) / 16));
}

// A small message that is held would otherwise keep a large segment from being used.
bool suits(const io::SharedMemory& memory, std::uint64_t size) {
  return memory.bytes().size() >= kMessageAt + size && memory.bytes().size() / 4 <= size;
}

// Holds a segment for the tensors that are views of it. One that is held across a fork is never free again.
class Lease {
 public:
  explicit Lease(std::shared_ptr<io::SharedMemory> memory) : held_(announced(std::move(memory))) {}
  ~Lease() {
    if (held_.release()) set_state(held_.memory(), kFree);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  // This comes first, since the sender sees nothing that is written after a fork.
  static std::shared_ptr<io::SharedMemory> announced(std::shared_ptr<io::SharedMemory> memory) {
    set_state(*memory, kHeld);
    io::wake(state_word(*memory));
    return memory;
  }

  io::Held held_;
};

}  // namespace

// Notices are tiny, so the socket alone would let a sender fill all memory ahead of a slow receiver.
void SlotSender::wait_for_receiver(const io::Socket& socket, const io::Deadline& deadline) const {
  for (const Slot& slot : slots_) {
    while (slot.memory && slot.last_use < uses_ && state_of(*slot.memory) == kSent) {
      socket.expect_peer();
      io::wait_while(state_word(*slot.memory), kSent, deadline.check(socket.name(), "send"));
    }
  }
}

// A free segment that suits, or else the slot whose segment will be missed least.
SlotSender::Slot& SlotSender::choose(std::uint64_t size) {
  const auto cost = [&](const Slot& slot) {
    if (!slot.memory) return std::pair(1, slot.last_use);
    const std::uint32_t state = state_of(*slot.memory);
    if (state == kFree && suits(*slot.memory, size)) return std::pair(0, ~slot.last_use);
    return std::pair(state == kFree ? 2 : 3, slot.last_use);
  };
  return *std::ranges::min_element(slots_, {}, cost);
}

void SlotSender::send(const Message& message, const io::Socket& socket, const io::Deadline& deadline,
                      std::uint64_t& sent) {
  wait_for_receiver(socket, deadline);
  Slot& slot = choose(message.size());
  io::Fd fd;
  std::unique_ptr<io::SharedMemory> memory = std::move(slot.memory);
  if (!memory || state_of(*memory) != kFree || !suits(*memory, message.size())) {
    memory.reset();
    memory = std::make_unique<io::SharedMemory>(segment_size(message.size()), fd, socket.name());
  }
  message.copy_to(memory->bytes().subspan(kMessageAt));
  set_state(*memory, kSent);

  Notice notice{.size = message.size(),
                .slot = static_cast<std::uint32_t>(&slot - slots_.data()),
                .is_new = fd ? 1U : 0U};
  notice.crc = notice.sum();
  const std::span<const std::byte> bytes = std::as_bytes(std::span(&notice, 1));
  socket.send({&bytes, 1}, deadline, sent, fd.get());
  // Only now does the receiver's slot hold the same segment.
  slot = {std::move(memory), ++uses_};
}

bool is_notice(const Front& front) { return load_number<std::uint64_t>(front.data()) == Notice::kMagic; }

io::ReaderPtr SlotReceiver::open(const Front& bytes, const io::Fd& passed, const std::string& name) {
  const auto notice = std::bit_cast<Notice>(bytes);
  const auto damaged = [&] {
    fail(Code::kCorrupt, "{}: the notice of a message in shared memory is damaged", printable(name));
  };
  if (!codec::agree(notice.sum(), notice.crc) || notice.slot >= kSlots) damaged();
  std::shared_ptr<io::SharedMemory>& memory = slots_[notice.slot];
  if (notice.is_new != 0) {
    memory.reset();
    if (!passed) {
      fail(Code::kIo,
           "{}: the descriptor of a message's shared memory did not arrive. Are too many files open?",
           printable(name));
    }
    memory = std::make_shared<io::SharedMemory>(passed, name);
  }
  // Each sender numbers its own slots. Another's segment would hold a stale message with sound checksums.
  if (!memory || state_of(*memory) != kSent) {
    fail(Code::kCorrupt,
         "{}: a message's shared memory is not where its notice says. With shared memory, only one Channel, "
         "in one process, may use each end of a socket",
         printable(name));
  }
  if (!fits(kMessageAt, notice.size, memory->bytes().size())) damaged();

  // The peer can write to these bytes, so they are not offered as `memory()`: codecs then work on a copy.
  auto message = std::make_shared<Buffers>(name, notice.size);
  message->add({memory->bytes().data() + kMessageAt, std::make_shared<Lease>(memory), true}, notice.size);
  return message;
}

}  // namespace keg::net
