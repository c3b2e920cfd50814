#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "io/system.hpp"

namespace keg::io {

/// A mapping of memory that has no name, so that it is freed when the last process that has it is gone. All
/// its pages exist and it cannot shrink, so touching it raises no SIGBUS. `name` starts each message.
class SharedMemory {
 public:
  /// New memory. `fd` gets the descriptor to pass on, which the mapping does not need.
  SharedMemory(std::uint64_t size, Fd& fd, std::string_view name);
  /// Another process's. Throws kCorrupt if it is not as the other constructor makes it.
  SharedMemory(const Fd& fd, std::string_view name);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

  /// Whether the process has so many of these that it should not keep more.
  static bool are_scarce();

 private:
  void map(const Fd& fd, std::uint64_t size, std::string_view name);

  std::span<std::byte> bytes_;
};

/// Sleeps while a word in shared memory is `value`, until `wake` is called for it or the time is over.
void wait_while(const std::uint32_t& word, std::uint32_t value, std::chrono::milliseconds most);
void wake(const std::uint32_t& word);

/// Differs in a forked child.
int process_id();

}  // namespace keg::io
