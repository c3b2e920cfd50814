#include "io/listener.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "io/address.hpp"
#include "io/file.hpp"
#include "io/peer.hpp"

namespace keg::io {

ListeningSocket::ListeningSocket(const std::string& address, bool any_user) {
  Address wanted = resolve(address)[0];
  const bool is_unix = wanted.family() == AF_UNIX;
  fd_ = Fd(::socket(wanted.family(), kNewSocket, 0));
  if (fd_ && !is_unix) turn_on(fd_.get(), SOL_SOCKET, SO_REUSEADDR);
  Address bound;
  if (!fd_ || ::bind(fd_.get(), wanted.get(), wanted.size) != 0 || ::listen(fd_.get(), SOMAXCONN) != 0 ||
      ::getsockname(fd_.get(), bound.get(), &bound.size) != 0) {
    fail_os(errno, address, "listen",
            is_unix && errno == EADDRINUSE ? ". If nothing listens there, remove the file" : "");
  }
  address_ = bound.text();
  checks_users_ = !any_user && (is_unix || is_loopback(bound));
  if (!is_unix) return;
  const std::string path = bound.path();
  name_ = path.substr(path.rfind('/') + 1);
  folder_ = Fd::open(AT_FDCWD, beside(path, ".").c_str(), O_PATH | O_DIRECTORY);
  id_ = try_file_id(folder_.get(), name_.c_str());
}

ListeningSocket::~ListeningSocket() { close(); }

void ListeningSocket::close() {
  // A forked child leaves the file to its parent. The socket keeps its inode from being used again.
  if (is_closed_.exchange(true) || !id_ || !birthplace_.is_here()) return;
  if (try_file_id(folder_.get(), name_.c_str()) == id_) system().unlinkat(folder_.get(), name_.c_str());
}

bool ListeningSocket::admits(const Fd& connection) const {
  if (!checks_users_) return true;
  const std::optional<uid_t> user = user_of_peer(connection, address_);
  return user == ::geteuid() || user == 0;
}

std::optional<Socket> ListeningSocket::try_accept() const {
  if (is_closed_) fail(Code::kInvalidArgument, "{}: the listener is closed", printable(address_));
  Fd fd(::accept4(fd_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (fd && admits(fd)) return Socket(std::move(fd));
  if (fd) {
    // A reset, so that the peer does not take it for a clean end.
    const linger at_once{1, 0};
    ::setsockopt(fd.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
    fail_os(errno, address_, "accept");
  }
  return {};
}

Socket ListeningSocket::accept(const Deadline& deadline) const {
  while (true) {
    if (std::optional<Socket> socket = try_accept()) return std::move(*socket);
    pollfd wanted{fd_.get(), POLLIN, 0};
    ::poll(&wanted, 1, static_cast<int>(deadline.check(address_, "accept a connection").count()));
  }
}

}  // namespace keg::io
