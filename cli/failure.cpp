#include "cli/failure.hpp"

#include <new>
#include <string_view>

#include "tensorkeg/error.hpp"

namespace keg::cli {
namespace {

struct Hint {
  Code code;
  std::string_view word;
  const char* text;
};

// The message is added to and never rewritten, since a file or a tensor may be called "atomic" too.
constexpr Hint kHints[] = {
    {Code::kUnsupported, "drop_unsupported", "pass --drop-unsupported to leave it out"},
    {Code::kIo, "atomic", "pass --no-atomic to write the file in place"},
    {Code::kBase, "", "name the base with --base FILE, and repeat that for a chain, oldest first"},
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
  if (const auto* ours = dynamic_cast<const Error*>(&error)) {
    for (const Hint& hint : kHints) {
      if (ours->code() == hint.code && message.find(hint.word) != std::string::npos) {
        return message + " (" + hint.text + ")";
      }
    }
  }
  return message;
}

}  // namespace keg::cli
