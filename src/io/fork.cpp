#include "io/fork.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "core/cancel.hpp"

namespace keg::io {
namespace {

// One more in a child than in its parent. Unlike a process id it costs no system call, and never comes back.
std::uint32_t generation = 1;

[[gnu::constructor]] void count_forks() {
  ::pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

}  // namespace

Birthplace::Birthplace() : generation_(generation) {}
bool Birthplace::is_here() const { return generation_ == generation; }

void Mutex::lock() {
  while (!try_lock_for(std::chrono::hours(1))) {
  }
}

bool Mutex::try_lock_for(std::chrono::milliseconds most) {
  const std::atomic_ref word(word_);
  const std::uint32_t ours = 2 * generation;
  if (std::uint32_t free = 0; word.compare_exchange_strong(free, ours)) return true;
  for (bool has_waited = false;; has_waited = true) {
    const std::uint32_t before = word.exchange(ours + 1);
    if (before / 2 != generation) {
      abandoned_ = abandoned_ || before != 0;
      return true;
    }
    if (has_waited) return false;
    wait_while(word_, ours + 1, most);
  }
}

std::unique_lock<Mutex> Mutex::lock_unless_cancelled() {
  while (!try_lock_for(std::chrono::milliseconds(kWaitMilliseconds))) check_cancelled();
  return {*this, std::adopt_lock};
}

void Mutex::unlock() {
  if (std::atomic_ref(word_).exchange(0) % 2 != 0) wake(word_);
}

bool Mutex::was_abandoned() { return std::exchange(abandoned_, false); }

void wait_while(const std::uint32_t& word, std::uint32_t value, std::chrono::milliseconds most) {
  const timespec time{most.count() / 1000, most.count() % 1000 * 1'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, &time);
}

void wake(const std::uint32_t& word) { ::syscall(SYS_futex, &word, FUTEX_WAKE, 1); }

}  // namespace keg::io
