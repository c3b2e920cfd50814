#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/sizes.hpp"
#include "io/reader.hpp"
#include "io/system.hpp"

namespace keg::io {

/// Bytes that can be fetched only once, or only slowly: in memory up to a bound, and past that in an
/// unnamed file in TMPDIR. One thread uses it at a time.
class Stash {
 public:
  /// `name` is that of the input.
  explicit Stash(std::string name, std::uint64_t most_in_memory = sizes().spool)
      : name_(std::move(name)), most_in_memory_(most_in_memory) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// The last call.
  ReaderPtr finish();

 private:
  void spill();

  std::string name_;
  std::uint64_t most_in_memory_;
  std::vector<std::byte> memory_;
  Fd file_;
  std::string file_name_;
  std::uint64_t size_ = 0;
};

}  // namespace keg::io
