#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "boundary.hpp"
#include "tensorkeg/archive.hpp"

/// A place in a tree that handles share, so that walking it copies nothing. It is copied before a change.
struct keg_value : keg::capi::Handle {
  static constexpr char kType[] = "keg_value";
  explicit keg_value(keg::Value value) : keg_value(std::make_shared<keg::Value>(std::move(value))) {}
  keg_value(const keg_value& parent, const keg::Value& child)
      : keg_value(std::shared_ptr<keg::Value>(parent.place_, const_cast<keg::Value*>(&child))) {}

  [[nodiscard]] const keg::Value& get() const { return *place_; }
  [[nodiscard]] keg::Value& edit();
  /// The name of the tensor's dtype, which lasts as long as the handle.
  [[nodiscard]] const char* keep_dtype_name() const;

 private:
  explicit keg_value(std::shared_ptr<keg::Value> place) : Handle(kType), place_(std::move(place)) {}

  std::shared_ptr<keg::Value> place_;
  mutable std::mutex naming_;
  mutable std::string dtype_name_;
};

namespace keg::capi {

inline const Value& value_of(const keg_value* handle, const char* argument) {
  return checked(handle, argument).get();
}

[[nodiscard]] Path to_path(const keg_key* path, std::size_t depth);
[[nodiscard]] Value to_lists(const Unmatched& unmatched);

/// For a call whose result is a handle to the Value that `make` returns.
template <class Make>
keg_status giving_value(keg_value** out, keg_error** error, Make make,
                        const char* function = __builtin_FUNCTION()) noexcept {
  return giving(out, error, [&] { return std::make_unique<keg_value>(Value(make())).release(); }, function);
}

}  // namespace keg::capi
