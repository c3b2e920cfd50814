#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>

#include "io/reader.hpp"

namespace keg::io {

/// Takes bytes from a stream, no more than are asked for, and keeps them to be read in any order.
class Spool {
 public:
  virtual ~Spool() = default;

  /// Takes bytes until there are `size` in all. Returns false if the stream ends first.
  virtual bool take_until(std::uint64_t size) = 0;
  /// Bytes that were taken.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) = 0;
  /// The last call.
  virtual ReaderPtr finish() = 0;
};

std::unique_ptr<Spool> descriptor_spool(int fd, const std::string& name);
std::unique_ptr<Spool> stream_spool(std::istream& stream, const std::string& name);

/// Fills the start of its argument, and returns how much: 0 only at the end of the input.
using ReadSome = std::function<std::size_t(std::span<std::byte>)>;
/// Throws if the stream has failed.
ReadSome stream_reading(std::istream& stream, const std::string& name);

}  // namespace keg::io
