#pragma once

#include <map>

#include "io/reader.hpp"
#include "net/inbound.hpp"

namespace keg::net {

/// A message that is read from its transport as it is asked for, so that its bytes go straight to where they
/// are wanted. Those that are passed over are kept. Until `keep_rest`, it is for one thread, and gives each
/// other byte only once.
class Incoming final : public io::Reader {
 public:
  /// `inbound`, whose size is known, has given `front` and no more. It must outlive all reads.
  Incoming(Inbound& inbound, const Front& front);

  /// Takes all that has not come yet.
  void keep_rest() const { keep_until(size()); }

  Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const override { return Access::kExact; }

 private:
  struct Kept {
    io::Mapping bytes;
    std::uint64_t begin;
  };
  void keep_until(std::uint64_t end) const;
  void fill(std::uint64_t offset, std::span<std::byte> out) const override;

  Inbound& inbound_;
  mutable std::map<std::uint64_t, Kept> kept_;  // by their ends
};

}  // namespace keg::net
