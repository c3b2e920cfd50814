#include "support/memory.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <string>

namespace keg::test {
namespace {

// ThreadSanitizer keeps up to 4 resident bytes of shadow for each byte that the program touches.
#ifdef __SANITIZE_THREAD__
constexpr std::uint64_t kResidentPerByte = 5;
#else
constexpr std::uint64_t kResidentPerByte = 1;
#endif

std::uint64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  EXPECT_TRUE(status >> kibibytes);
  return kibibytes << 10;
}

}  // namespace

std::uint64_t host_growth(const std::function<void()>& work) {
  std::ofstream("/proc/self/clear_refs") << "5";  // resets the peak
  const std::uint64_t before = peak_resident_bytes();
  work();
  return (peak_resident_bytes() - before) / kResidentPerByte;
}

}  // namespace keg::test
