#include "cli/failure.hpp"

#include <new>
#include <string_view>
#include <utility>

#include "tensorkeg/error.hpp"

namespace keg::cli {
namespace {

// How the library's messages name its options.
constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
    {"the option `drop_unsupported`", "--drop-unsupported"},
    {"the option `atomic` off", "--no-atomic"},
    {"the option format=", "--to"},
    {"the option `take_over`", "--take-over"},
};

}  // namespace

Status status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  const bool damaged =
      ours != nullptr && (ours->code() == Code::kCorrupt || ours->code() == Code::kTruncated);
  return damaged ? Status::kDamagedOrDifferent : Status::kFailed;
}

std::string explain(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  std::string message = printable(error.what());
  for (const auto& [option, flag] : kFlags) {
    if (const std::size_t at = message.rfind(option); at != std::string::npos)
      message.replace(at, option.size(), flag);
  }
  if (const auto* ours = dynamic_cast<const Error*>(&error);
      ours != nullptr && ours->code() == Code::kBase && message.find("/step-0") == std::string::npos) {
    message += " (use --base FILE, repeated oldest first for a chain)";
  }
  return message;
}

}  // namespace keg::cli
