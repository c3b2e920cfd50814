#include "tensorkeg/abi.hpp"

namespace keg::linkage {

bool needs_the_library_built_with_the_same_GLIBCXX_USE_CXX11_ABI(
    const std::vector<std::string>* /*layout*/) noexcept {
  return true;
}

}  // namespace keg::linkage
