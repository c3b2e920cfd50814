#pragma once

#include <span>
#include <string>
#include <utility>

#include "tensorkeg.h"
#include "tensorkeg/error.hpp"

// What each C function does at its edge: checks its arguments, and turns exceptions into a status.
namespace keg::capi {

/// The first and only base of each handle, so that a pointer to a handle of any kind is one to this.
struct Handle {
  explicit Handle(const char* type) : type(type) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;

  /// The `kType` of its struct.
  const char* const type;
};

/// A mistake in a call. Its message gets the function's name.
struct Misuse {
  std::string cause;
};

template <class T>
T* present(T* pointer, const char* argument) {
  if (pointer == nullptr) throw Misuse{std::string(argument) + " is null"};
  return pointer;
}

template <class T>
T& checked(T* handle, const char* argument) {
  const void* any = present(handle, argument);
  const char* type = static_cast<const Handle*>(any)->type;
  if (type != T::kType) throw Misuse{std::string(argument) + " is a " + type + ", and must be a " + T::kType};
  return *handle;
}

template <class T>
std::span<const T> array(const T* first, std::size_t count, const char* argument) {
  return {count == 0 ? first : present(first, argument), count};
}

inline std::span<const std::byte> bytes(const void* data, std::size_t size, const char* argument) {
  return array(static_cast<const std::byte*>(data), size, argument);
}

/// For a result that the caller need not ask for.
template <class T, class U>
void offer(T* out, U&& result) {
  if (out != nullptr) *out = std::forward<U>(result);
}

/// Called in a `catch`.
keg_status report(const char* function, keg_error** error) noexcept;

template <class Body>
keg_status guarded(keg_error** error, Body body, const char* function = __builtin_FUNCTION()) noexcept {
  offer(error, nullptr);
  try {
    body();
    return KEG_OK;
  } catch (...) {
    return report(function, error);
  }
}

/// For a call whose result is what `make` returns. Nothing is done if it has nowhere to go.
template <class T, class Make>
keg_status giving(T* out, keg_error** error, Make make,
                  const char* function = __builtin_FUNCTION()) noexcept {
  offer(out, T{});
  const auto give = [&] {
    present(out, "out");
    *out = make();
  };
  return guarded(error, give, function);
}

}  // namespace keg::capi
