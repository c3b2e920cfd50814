#include "net/arrival.hpp"

#include <algorithm>

#include "net/slots.hpp"

namespace keg::net {

bool Arrival::fill(const io::Socket& socket, std::span<std::byte> whole, io::Fd* passed) {
  while (position_ < whole.size()) {
    const std::optional<std::size_t> got = socket.try_receive(whole.subspan(position_), passed);
    if (!got) return false;
    if (*got == 0 && position_ == 0) socket.expect_clean_end();
    if (*got == 0) fail_ended(socket.name(), position_, size_);
    position_ += *got;
  }
  return true;
}

bool Arrival::gather(const io::Socket& socket, const ReceiveOptions& options) {
  if (!size_) {
    if (!fill(socket, front_, &passed_)) return false;
    if (is_notice(front_)) return true;
    size_ = checked_size(socket.name(), front_, options);
    memory_ = new_memory(socket.name(), *size_);
    std::ranges::copy(front_, memory_.data);
  }
  return fill(socket, {memory_.data, *size_}, nullptr);
}

}  // namespace keg::net
