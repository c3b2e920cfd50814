#pragma once

#include <list>

#include "io/socket.hpp"
#include "tensorkeg/message.hpp"

namespace keg::net {

/// Messages that were posted, and that the socket has not yet taken.
class Backlog {
 public:
  void add(Message message) {
    messages_.push_back(std::move(message));
    if (messages_.size() == 1) unsent_ = {messages_.front().buffers()};
  }

  /// Sends what the socket takes now. Returns whether that was all.
  bool flush(const io::Socket& socket) {
    while (!messages_.empty() && socket.try_send(unsent_)) {
      if (!unsent_.buffers.empty()) continue;
      messages_.pop_front();
      if (!messages_.empty()) unsent_ = {messages_.front().buffers()};
    }
    return messages_.empty();
  }

 private:
  std::list<Message> messages_;
  io::Unsent unsent_;  // of the first
};

}  // namespace keg::net
