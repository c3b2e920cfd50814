#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

namespace keg::io {

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  [[nodiscard]] int family() const { return storage.ss_family; }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  /// A Unix socket's path. Empty if it has none.
  [[nodiscard]] std::string path() const;
  /// In the form that `resolve` takes.
  [[nodiscard]] std::string text() const;
};

/// What "HOST:PORT", "[IPV6]:PORT", ":PORT" or "unix:PATH" stands for, best first. Never empty.
std::vector<Address> resolve(const std::string& address);

}  // namespace keg::io
