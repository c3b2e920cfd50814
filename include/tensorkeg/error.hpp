#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "tensorkeg/toolchain.hpp"

#pragma GCC visibility push(default)
namespace keg {

/// The kind of a failure. Later releases may add kinds.
enum class Code {
  kInvalidArgument,  ///< The call is wrong whatever the file holds.
  kNotFound,         ///< No such file, key or index.
  kMismatch,         ///< The shape, dtype or type found is not the one expected.
  kUnknownFormat,    ///< The input is in no format that tensorkeg reads.
  kUnsupported,      ///< Valid input that this release, or the target format, cannot hold.
  kCorrupt,          ///< A checksum fails, or the bytes break the format's rules.
  kTruncated,        ///< The input ends too soon.
  kLimit,            ///< One of `Limits` is passed, or memory ran out.
  kBase,             ///< A delta's base is missing, wrong or changed.
  kIo,               ///< The operating system reported a failure: see `Error::os_error`.
  kCancelled,        ///< The caller's callback asked to stop.
};

/// The library's one exception. `what()` names the file, the tensor and the cause, as far as they are known.
/// An exception thrown by the caller's own callback, Source or Sink passes through unchanged.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message, int os_error = 0)
      : std::runtime_error(message), code_(code), os_error_(os_error) {}

  [[nodiscard]] Code code() const noexcept { return code_; }
  /// The `errno` behind the failure, or 0.
  [[nodiscard]] int os_error() const noexcept { return os_error_; }

 private:
  Code code_;
  int os_error_;
};

/// Returns `text` fit for a terminal or a log: control characters and invalid UTF-8 become escapes.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace keg
#pragma GCC visibility pop
