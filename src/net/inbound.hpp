#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "formats/keg/framing.hpp"
#include "net/decode.hpp"
#include "tensorkeg/message.hpp"

namespace keg::net {

using Front = std::array<std::byte, formats::native::kFrontBytes>;

/// The bytes of one message, as a transport delivers them.
class Inbound {
 public:
  /// `name` must outlive it.
  explicit Inbound(const std::string& name) : name_(name) {}
  virtual ~Inbound() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t position() const { return position_; }
  /// Empty until `expect` is called.
  [[nodiscard]] std::optional<std::uint64_t> size() const { return size_; }
  void expect(std::uint64_t size);

  /// Throws kTruncated if the bytes end in mid-message, and kIo with EPIPE if there are none at all.
  std::size_t read_some(std::span<std::byte> out);
  void read(std::span<std::byte> out);
  void skip(std::uint64_t size);

  /// After a failure that was not the transport's, skips what is left. Returns whether the next byte starts a
  /// message. Throws only kCancelled, and what the caller's own code throws.
  bool recover();

 private:
  /// Fills the start of `out`, which is not empty, and returns how much: 0 if nothing more will come.
  virtual std::size_t fetch(std::span<std::byte> out) = 0;

  const std::string& name_;
  std::uint64_t position_ = 0;
  std::optional<std::uint64_t> size_;
  bool failed_ = false;
};

/// Memory that is not touched before the bytes come, so that a false size costs nothing.
io::Mapping new_memory(const std::string& name, std::uint64_t size);

/// Throws because the bytes have ended, at `position` in a message.
[[noreturn]] void fail_ended(const std::string& name, std::uint64_t position,
                             std::optional<std::uint64_t> size);

/// Throws kLimit if a message of this size is too large.
void check_size(const std::string& name, std::uint64_t size, const ReceiveOptions& options);
/// The size of the message that starts with `front`. Throws if it starts none, or one that is too large.
std::uint64_t checked_size(const std::string& name, const Front& front, const ReceiveOptions& options);

/// Receives the rest of the message that starts with `front`.
Value receive(Inbound& inbound, const Front& front, Wanted wanted);

}  // namespace keg::net
