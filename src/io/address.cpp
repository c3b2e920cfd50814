#include "io/address.hpp"

#include <netdb.h>
#include <sys/un.h>

#include <charconv>
#include <cstring>
#include <memory>

#include "core/text.hpp"
#include "io/file.hpp"

namespace keg::io {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

Address unix_address(const std::string& path) {
  check_path(path);
  sockaddr_un local{AF_UNIX, {}};
  if (path.size() >= sizeof local.sun_path) {
    fail(Code::kInvalidArgument, "{}: a Unix socket's path can have at most {} bytes", printable(path),
         sizeof local.sun_path - 1);
  }
  path.copy(local.sun_path, path.size());
  Address address{.size = sizeof local};
  std::memcpy(&address.storage, &local, sizeof local);
  return address;
}

bool is_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return error == std::errc() && end == text.end();
}

}  // namespace

std::string Address::path() const {
  // The storage is larger than a sockaddr_un, and zeroed, so the path ends within it.
  return family() == AF_UNIX ? reinterpret_cast<const char*>(&storage) + offsetof(sockaddr_un, sun_path) : "";
}

std::string Address::text() const {
  if (family() == AF_UNIX) return path().empty() ? "<unix socket>" : std::string(kUnixPrefix) + path();
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (::getnameinfo(reinterpret_cast<const sockaddr*>(&storage), size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "<socket>";
  }
  return family() == AF_INET6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::vector<Address> resolve(const std::string& address) {
  if (address.starts_with(kUnixPrefix)) return {unix_address(address.substr(kUnixPrefix.size()))};
  const std::size_t colon = address.rfind(':');
  const std::string port = address.substr(colon + 1);
  if (colon == std::string::npos || !is_port(port) || address.find('\0') != std::string::npos) {
    fail(Code::kInvalidArgument, R"({} is not an address: write "HOST:PORT", ":PORT" or "unix:PATH")",
         quote(address));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty()) host = "127.0.0.1";

  addrinfo hints{};
  hints.ai_flags = AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &first); error != 0) {
    fail(Code::kIo, "{}: cannot look up the host: {}", printable(address), ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, ::freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    found.push_back({.size = entry->ai_addrlen});
    std::memcpy(&found.back().storage, entry->ai_addr, entry->ai_addrlen);
  }
  return found;
}

}  // namespace keg::io
