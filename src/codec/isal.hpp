#pragma once

namespace keg::codec {

#ifdef __x86_64__
[[gnu::target("avx")]] inline void clear_upper_halves() { __builtin_ia32_vzeroupper(); }
#endif

/// To follow each call that ISA-L works in. It returns with the upper halves of the vector registers in use,
/// and until they are cleared an Intel CPU slows all SSE code in the thread, the user's included.
inline void after_isal() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) clear_upper_halves();
#endif
}

}  // namespace keg::codec
