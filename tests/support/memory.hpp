#pragma once

#include <cstdint>
#include <functional>

namespace keg::test {

// The bytes by which `work` raises the peak resident size of the process.
std::uint64_t host_growth(const std::function<void()>& work);

}  // namespace keg::test
