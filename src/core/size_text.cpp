#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "core/text.hpp"
#include "tensorkeg/options.hpp"

namespace keg {

std::uint64_t parse_size(std::string_view text) {
  double number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  std::string unit(end, text.data() + text.size());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit[0]) + 1;
  if (power != 0) unit.erase(0, 1);
  const bool is_binary = power != 0 && unit == "IB";
  const double bytes = std::round(number * std::pow(is_binary ? 1024.0 : 1000.0, power));
  // "5G" is one size to some programs, and another to others.
  const bool has_unit = is_binary || unit == "B" || (power == 0 && unit.empty());
  if (!has_unit || !(bytes >= 1 && bytes < 0x1p63))
    fail(Code::kInvalidArgument, "{} is not a size such as 5GB, 1.5GiB or 4096", quote(text));
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace keg
