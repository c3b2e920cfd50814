#include "io/peer.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>

#include "core/bytes.hpp"

namespace keg::io {
namespace {

void put_endpoint(const Address& address, __be32 (&host)[4], __be16& port) {
  if (address.family() == AF_INET) {
    const auto four = load_number<sockaddr_in>(&address.storage);
    host[0] = four.sin_addr.s_addr;
    port = four.sin_port;
  } else {
    const auto six = load_number<sockaddr_in6>(&address.storage);
    std::memcpy(host, &six.sin6_addr, sizeof host);
    port = six.sin6_port;
  }
}

[[noreturn]] void cannot_ask(int error, std::string_view name) {
  fail_os(error, name, "ask which user has connected", ". To serve every user, set the option `any_user`");
}

// Asks sock_diag for the socket whose two ends are ours, swapped.
std::optional<uid_t> owner_of_tcp_peer(const Address& own, const Address& peer, std::string_view name) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = own.family();
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  put_endpoint(peer, id.idiag_src, id.idiag_sport);
  put_endpoint(own, id.idiag_dst, id.idiag_dport);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  const Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  std::byte answer[1024] = {};
  if (!kernel || uninterrupted([&] { return ::send(kernel.get(), &request, sizeof request, 0); }) < 0 ||
      uninterrupted([&] { return ::recv(kernel.get(), answer, sizeof answer, 0); }) < 0) {
    cannot_ask(errno, name);
  }
  if (load_number<nlmsghdr>(answer).nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    const int error = -load_number<nlmsgerr>(answer + sizeof(nlmsghdr)).error;
    if (error != ENOENT) cannot_ask(error, name);
    return {};
  }
  // A socket that has been closed has no inode, and is said to be root's. With no such connection at all, the
  // answer may be about a listener on the peer's port.
  const auto found = load_number<inet_diag_msg>(answer + sizeof(nlmsghdr));
  if (found.idiag_inode == 0 || found.idiag_state == TCP_LISTEN) return {};
  return found.idiag_uid;
}

}  // namespace

bool is_loopback(const Address& address) {
  if (address.family() == AF_INET) {
    return ntohl(load_number<sockaddr_in>(&address.storage).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr host = load_number<sockaddr_in6>(&address.storage).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&host) || (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

std::optional<uid_t> user_of_peer(const Fd& connection, std::string_view name) {
  Address own;
  if (::getsockname(connection.get(), own.get(), &own.size) != 0) cannot_ask(errno, name);
  if (own.family() == AF_UNIX) {
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
      cannot_ask(errno, name);
    return credentials.uid;
  }
  Address peer;
  if (::getpeername(connection.get(), peer.get(), &peer.size) != 0) return {};
  return owner_of_tcp_peer(own, peer, name);
}

}  // namespace keg::io
