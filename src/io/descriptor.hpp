#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// Reading and writing a descriptor at its own position. Their waits can be cancelled: see core/cancel.hpp.
namespace keg::io {

/// For POLLIN or POLLOUT, a hang-up or a fault.
void wait_until_ready(int fd, short event);

/// Returns how many bytes were read: 0 only at the end of the input.
std::size_t read_some(int fd, std::span<std::byte> out, std::string_view name);

/// Fills `out` from a file, and leaves the position alone. Returns the count, which is short only at its end.
std::size_t read_at(int fd, std::uint64_t offset, std::span<std::byte> out, std::string_view name);

/// A closed pipe is an Error, and raises no SIGPIPE.
void write_all(int fd, std::span<const std::byte> bytes, std::string_view name);

}  // namespace keg::io
