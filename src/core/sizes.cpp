#include "core/sizes.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "core/once.hpp"

namespace keg {

Sizes& sizes() {
  return once([] {
    const std::uint64_t page = ::getpagesize();
    const char* asked = std::getenv("TENSORKEG_TEST_SIZES");
    const std::uint64_t kept = std::min<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) / 16 * page, 1ULL << 31);
    if (asked == nullptr || std::string_view(asked) != "tiny")
      return Sizes{.page = page, .kept_memory = kept};
    return Sizes{.page = page,
                 .huge_page = 8 * page,
                 .kept_memory = 512 * page,
                 .small_tensor = 2 << 10,
                 .slab_pages = 2,
                 .task = 24 << 10,
                 .window = 20 << 10,
                 .least_direct_write = 8 << 10,
                 .least_direct_read = 32 << 10,
                 .spool = 8 << 10,
                 .whole_message = 256};
  });
}

}  // namespace keg
