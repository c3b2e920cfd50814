#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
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
  SharedMemory() = default;
  void map(const Fd& fd, std::uint64_t size, std::string_view name);

  friend class Held;

  std::span<std::byte> bytes_;
  // Another process's memory is mapped a second time, privately, while its descriptor is at hand.
  void* private_view_ = nullptr;
};

/// Marks another process's memory as holding values that this process owns. If it forks meanwhile, that
/// memory becomes copy-on-write in both for good: neither sees what the other writes, and nor does the first
/// process.
class Held {
 public:
  explicit Held(std::shared_ptr<SharedMemory> memory);
  ~Held();
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  /// Ends the hold. Returns false if there was a fork, so that a child may still read the memory.
  [[nodiscard]] bool release();
  [[nodiscard]] const SharedMemory& memory() const { return *memory_; }

 private:
  struct Registry;
  static Registry& registry();

  std::shared_ptr<SharedMemory> memory_;
  bool is_released_ = false;
};

}  // namespace keg::io
