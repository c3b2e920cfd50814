#pragma once

#include <atomic>
#include <cstddef>
#include <new>

namespace keg {

/// 0, `kMade`, or the id of the process in which a thread is making the object.
using OnceState = std::atomic<int>;
inline constexpr int kMade = -1;

/// Waits for a thread of this process that is making it. Returns whether the caller now has to.
[[nodiscard]] bool claim_making(OnceState& state) noexcept;

/// The one object that this lambda makes, in the place of a local static. A child that is forked while
/// another thread initialises a static waits for that thread for ever, whereas here it starts again. The
/// object is never destroyed, so tensors and saves can use it while the process ends.
template <class Make>
auto& once(Make make) {
  using T = decltype(make());
  alignas(T) static std::byte room[sizeof(T)];
  static constinit OnceState state = 0;
  if (state.load(std::memory_order_acquire) != kMade && claim_making(state)) [[unlikely]] {
    try {
      ::new (room) T(make());
    } catch (...) {
      state = 0;
      throw;
    }
    state = kMade;
  }
  return *std::launder(reinterpret_cast<T*>(room));
}

}  // namespace keg
