#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

// A forked child has a copy of every object, but only the thread that forked.
namespace keg::io {

/// Remembers the process that made it.
class Birthplace {
 public:
  Birthplace();
  /// False in a forked child.
  [[nodiscard]] bool is_here() const;

 private:
  std::uint32_t generation_;
};

/// A mutex that a forked child takes over, if a thread of its parent held it. Waiting for such locks before a
/// fork would not do: their holder may need Python's lock, which the forking thread has.
class Mutex {
 public:
  void lock();
  /// It may give up sooner.
  [[nodiscard]] bool try_lock_for(std::chrono::milliseconds most);
  /// For a lock that may be held through a slow read: see core/cancel.hpp.
  [[nodiscard]] std::unique_lock<Mutex> lock_unless_cancelled();
  void unlock();

  /// For the holder: whether it was taken over since this was last asked. What it guards may then be half
  /// changed, and must be made anew without being destroyed.
  [[nodiscard]] bool was_abandoned();

 private:
  // 0 if free. Otherwise twice the holder's generation, plus 1 if others may be waiting.
  std::uint32_t word_ = 0;
  bool abandoned_ = false;
};

/// Sleeps while a word, which may be in shared memory, is `value`: until `wake` is called for it or the time
/// is over.
void wait_while(const std::uint32_t& word, std::uint32_t value, std::chrono::milliseconds most);
void wake(const std::uint32_t& word);

}  // namespace keg::io
