#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "io/fork.hpp"
#include "io/reader.hpp"
#include "io/socket.hpp"

namespace keg::io {

class ListeningSocket {
 public:
  /// Unless `any_user`, a Unix socket or one on loopback serves only this process's user and root.
  ListeningSocket(const std::string& address, bool any_user);
  ~ListeningSocket();
  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool is_local() const { return !name_.empty(); }
  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] Socket accept(const Deadline& deadline) const;
  /// Empty if nobody is waiting, or the first who was has been turned away.
  [[nodiscard]] std::optional<Socket> try_accept() const;
  /// Removes its own file, and makes `accept` fail. Other processes that share the socket can go on.
  void close();

 private:
  [[nodiscard]] bool admits(const Fd& connection) const;

  Fd fd_;
  std::string address_;
  bool checks_users_ = false;
  // A Unix socket's file.
  Fd folder_;
  std::string name_;
  std::optional<FileId> id_;
  Birthplace birthplace_;
  std::atomic<bool> is_closed_{false};
};

}  // namespace keg::io
