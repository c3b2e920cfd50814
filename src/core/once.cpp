#include "core/once.hpp"

#include <unistd.h>

namespace keg {

bool claim_making(OnceState& state) noexcept {
  const int process = ::getpid();
  for (int seen = state; seen != kMade; seen = state) {
    if (seen == process) {
      ::usleep(20);
    } else if (state.compare_exchange_strong(seen, process)) {
      return true;
    }
  }
  return false;
}

}  // namespace keg
