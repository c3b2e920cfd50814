#pragma once

#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tensorkeg/value.hpp"

// What is fuzzed. libFuzzer runs the targets through main.cpp, and the tests through seeded_test.cpp.
namespace keg::fuzz {

using Data = std::span<const std::byte>;

struct Target {
  std::string name;
  /// Takes any bytes, and returns whether they were valid. Whatever it throws is a finding.
  std::function<bool(Data)> run;
  /// Valid inputs to start from.
  std::function<std::vector<Bytes>()> seeds;
};
using Targets = std::vector<Target>;

Targets file_targets();
Targets codec_targets();
Targets serial_targets();
Targets reply_targets();

inline Targets all_targets() {
  Targets all;
  for (const Targets& part : {file_targets(), codec_targets(), serial_targets(), reply_targets()})
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

inline void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("a promise is broken: ") + promise);
}

}  // namespace keg::fuzz
