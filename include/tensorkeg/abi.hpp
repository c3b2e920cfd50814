#pragma once

#include <string>
#include <vector>

#include "tensorkeg/toolchain.hpp"

#pragma GCC visibility push(default)
// The library's types hold strings and vectors, whose layout depends on the standard library, on
// _GLIBCXX_USE_CXX11_ABI and on _GLIBCXX_DEBUG. Few of its functions have them in their signatures, so a
// program that differs in one of these would link, and then misread memory. It calls this function instead,
// which it cannot find.
namespace keg::linkage {

bool needs_the_library_built_with_the_same_GLIBCXX_USE_CXX11_ABI(
    const std::vector<std::string>* layout) noexcept;

inline const bool kMatches = needs_the_library_built_with_the_same_GLIBCXX_USE_CXX11_ABI(nullptr);

}  // namespace keg::linkage
#pragma GCC visibility pop
