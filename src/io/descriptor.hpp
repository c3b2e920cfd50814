#pragma once

#include <cstddef>
#include <span>
#include <string_view>

// Reading and writing a descriptor at its own position. Both wait if it is non-blocking.
namespace keg::io {

/// Returns how many bytes were read: 0 only at the end of the input.
std::size_t read_some(int fd, std::span<std::byte> out, std::string_view name);

/// A closed pipe is an Error, and raises no SIGPIPE.
void write_all(int fd, std::span<const std::byte> bytes, std::string_view name);

}  // namespace keg::io
