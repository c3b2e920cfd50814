#include "boundary.hpp"

#include <memory>
#include <new>

#include "core/once.hpp"
#include "tensorkeg/memory.hpp"

struct keg_error : keg::capi::Handle {
  static constexpr char kType[] = "keg_error";
  explicit keg_error(std::string message = {}, int os_error = 0)
      : Handle(kType), message(std::move(message)), os_error(os_error) {}

  std::string message;
  int os_error;
};

namespace keg::capi {
namespace {

static_assert(static_cast<int>(Code::kInvalidArgument) + 1 == KEG_INVALID_ARGUMENT &&
                  static_cast<int>(Code::kCancelled) + 1 == KEG_CANCELLED,
              "a status is its Code plus one");

// Its message is short enough to need no memory.
keg_error* no_memory() {
  return &once([] { return keg_error("out of memory"); });
}

std::pair<keg_status, std::unique_ptr<keg_error>> describe_exception(const std::string& function) {
  try {
    throw;
  } catch (const Misuse& misuse) {
    return {KEG_INVALID_ARGUMENT, std::make_unique<keg_error>(printable(function + ": " + misuse.cause))};
  } catch (const Error& error) {
    return {error.code() > Code::kCancelled ? KEG_OTHER : static_cast<keg_status>(error.code()) + 1,
            std::make_unique<keg_error>(error.what(), error.os_error())};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::length_error&) {
    throw;
  } catch (const std::exception& error) {
    return {KEG_OTHER, std::make_unique<keg_error>(printable(function + ": " + error.what()))};
  } catch (...) {
    return {KEG_OTHER, std::make_unique<keg_error>(function + ": a callback threw an exception")};
  }
}

const keg_error* as_error(const void* handle) {
  const bool is_one = handle != nullptr && static_cast<const Handle*>(handle)->type == keg_error::kType;
  return is_one ? static_cast<const keg_error*>(handle) : nullptr;
}

}  // namespace

keg_status report(const char* function, keg_error** error) noexcept {
  try {
    auto [status, described] = describe_exception(function);
    if (error != nullptr) *error = described.release();
    return status;
  } catch (...) {
    offer(error, no_memory());
    return KEG_LIMIT;
  }
}

}  // namespace keg::capi

using namespace keg::capi;

const char* keg_version() { return TENSORKEG_VERSION; }

void keg_free(void* handle) {
  if (handle != no_memory()) delete static_cast<Handle*>(handle);
}

void keg_free_kept_memory() { keg::free_kept_memory(); }

const char* keg_error_message(const keg_error* error) {
  return as_error(error) != nullptr ? error->message.c_str() : "";
}

int keg_error_errno(const keg_error* error) { return as_error(error) != nullptr ? error->os_error : 0; }
