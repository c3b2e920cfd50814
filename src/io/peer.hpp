#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

#include "io/address.hpp"
#include "io/system.hpp"

// Who is at the other end of a connection within this machine.
namespace keg::io {

bool is_loopback(const Address& address);

/// For a Unix socket, or TCP on loopback. Empty if the peer has closed a TCP socket, which then has no owner.
/// Throws if the system cannot be asked.
std::optional<uid_t> user_of_peer(const Fd& connection, std::string_view name);

}  // namespace keg::io
