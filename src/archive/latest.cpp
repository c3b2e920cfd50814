#include <algorithm>

#include "codec/kernels/kernels.hpp"
#include "core/cancel.hpp"
#include "engine/control.hpp"
#include "sets/manifest.hpp"
#include "store/access.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace {

// Each number in a name, as its count of digits and the digits, which sorts numbers of any length.
using Numbers = std::vector<std::pair<std::size_t, std::string_view>>;

Numbers numbers_in(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  Numbers numbers;
  for (std::size_t at = name.find_first_of(kDigits); at != std::string_view::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, at), name.size());
    while (at < end && name[at] == '0') ++at;
    numbers.emplace_back(end - at, name.substr(at, end - at));
    at = name.find_first_of(kDigits, end);
  }
  return numbers;
}

// Resuming from an older checkpoint loses work, so only a fault of the checkpoint itself is a reason to.
bool is_own_fault(Code code) {
  return code == Code::kCorrupt || code == Code::kTruncated || code == Code::kNotFound ||
         code == Code::kUnknownFormat || code == Code::kInvalidArgument;
}

}  // namespace

Latest latest_checkpoint(const Location& folder, const ReadOptions& options) {
  const CancelScope scope(options.cancelled);
  // A wrong option would otherwise pass for a fault of each checkpoint.
  static_cast<void>(engine::Control(options));
  if (!options.format.empty()) static_cast<void>(formats::named(options.format));
  if (options.verify) static_cast<void>(codec::chosen_kernels());
  const std::vector<Store::Entry> entries = store::list(folder);
  std::vector<std::pair<Numbers, std::string_view>> candidates;
  for (const auto& [name, is_folder] : entries) {
    Numbers numbers = numbers_in(name);
    if (numbers.empty() || name[0] == '.' || sets::is_shard_name(name)) continue;
    if (is_folder || formats::by_extension(name) != nullptr)
      candidates.emplace_back(std::move(numbers), name);
  }
  std::ranges::sort(candidates, std::greater());

  Latest latest;
  for (const auto& [numbers, name] : candidates) {
    const Location location = folder.child(name);
    try {
      const Archive checkpoint = open(location, options);
      options.verify ? static_cast<void>(checkpoint.verify()) : static_cast<void>(checkpoint.tree());
      latest.path = location.name();
      break;
    } catch (const Error& error) {
      if (!is_own_fault(error.code())) throw;
      latest.refused.push_back(error);
    }
  }
  return latest;
}

}  // namespace keg
