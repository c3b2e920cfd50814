#pragma once

#include "core/sizes.hpp"

namespace keg::test {

/// The library has these sizes while it lives.
class WithSizes {
 public:
  explicit WithSizes(const Sizes& chosen) : before_(sizes()) { sizes() = chosen; }
  ~WithSizes() { sizes() = before_; }
  WithSizes(const WithSizes&) = delete;
  WithSizes& operator=(const WithSizes&) = delete;

 private:
  Sizes before_;
};

}  // namespace keg::test
