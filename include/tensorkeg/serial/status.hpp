#pragma once

#include <cstdint>
#include <cstdlib>
#include <new>
#include <optional>
#include <string>

#include "tensorkeg/error.hpp"

namespace keg {

/// The outcome of a call that does not throw. It converts to true on success. Making or copying one never
/// allocates.
class [[nodiscard]] Status {
 public:
  Status() noexcept = default;
  /// A failure at `offset`. `cause` must be a literal. Each "{}" in it stands for the next number.
  Status(Code code, const char* cause, std::uint64_t offset, std::uint64_t first = 0,
         std::uint64_t second = 0) noexcept
      : cause_(cause), code_(code), offset_(offset), numbers_{first, second} {}
  explicit Status(const Error& error) noexcept : cause_(""), code_(error.code()), error_(error) {}

  explicit operator bool() const noexcept { return cause_ == nullptr; }
  /// The kind of the failure. Meaningless on success.
  [[nodiscard]] Code code() const noexcept { return code_; }

  /// "at offset 12: expected 8 more bytes, found 3". Empty on success.
  [[nodiscard]] std::string message() const {
    if (cause_ == nullptr) return {};
    if (error_) return error_->what();
    std::string text = "at offset " + std::to_string(offset_) + ": " + cause_;
    for (const std::uint64_t number : numbers_) {
      if (const auto at = text.find("{}"); at != std::string::npos)
        text.replace(at, 2, std::to_string(number));
    }
    return text;
  }

  /// Throws a failure as an Error. Where exceptions are turned off, it aborts instead.
  void check() const {
    if (cause_ != nullptr) raise();
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] void raise() const {
#if __cpp_exceptions
    throw Error(code_, message());
#else
    std::abort();
#endif
  }

  const char* cause_ = nullptr;
  Code code_{};
  std::uint64_t offset_ = 0;
  std::uint64_t numbers_[2] = {};
  std::optional<Error> error_;
};

namespace serial {

/// nvcc takes a bare assignment for a Status that is ignored.
inline void assign(Status& status, const Status& outcome) noexcept { static_cast<void>(status = outcome); }

/// Out of line, and given no cursor, so that cursors stay in registers.
[[gnu::cold, gnu::noinline]] inline void set_failure(Status& status, Code code, const char* cause,
                                                     std::uint64_t offset, std::uint64_t first,
                                                     std::uint64_t second) noexcept {
  if (status) assign(status, Status(code, cause, offset, first, second));
}

/// Runs `work`, and turns whatever it throws into a failure of the value that starts at `offset`.
template <class Work>
bool catching([[maybe_unused]] Status& status, [[maybe_unused]] std::uint64_t offset, Work work) noexcept {
#if __cpp_exceptions
  try {
    return work();
  } catch (const Error& error) {
    assign(status, Status(error));
  } catch (const std::bad_alloc&) {
    assign(status, Status(Code::kLimit, "out of memory", offset));
  } catch (...) {
    assign(status,
           Status(Code::kInvalidArgument, "a constructor, Serializer or stream threw an exception", offset));
  }
  return false;
#else
  return work();
#endif
}

}  // namespace serial
}  // namespace keg
