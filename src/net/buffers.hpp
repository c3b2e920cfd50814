#pragma once

#include <vector>

#include "io/reader.hpp"

namespace keg::net {

/// A message in memory, in any number of buffers, of which the last may be yet to come.
class Buffers final : public io::Reader {
 public:
  using Reader::Reader;

  /// The next bytes. No thread may read meanwhile.
  void add(io::Mapping bytes, std::uint64_t size);
  /// All the remaining bytes, which need not be in memory.
  void add_rest(io::ReaderPtr rest) { rest_ = std::move(rest); }
  [[nodiscard]] std::uint64_t arrived() const { return parts_.empty() ? 0 : parts_.back().end; }

  /// Null unless the range lies in one buffer.
  io::Mapping map(std::uint64_t offset, std::uint64_t size) const override;

 private:
  struct Part {
    io::Mapping bytes;
    std::uint64_t begin;
    std::uint64_t end;
  };
  [[nodiscard]] std::vector<Part>::const_iterator part_at(std::uint64_t offset) const;
  void fill(std::uint64_t offset, std::span<std::byte> out) const override;

  std::vector<Part> parts_;
  io::ReaderPtr rest_;
};

}  // namespace keg::net
