#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace keg::codec {

/// Makes one gzip member at level 1, with no name or time. Its bytes do not depend on how the input is cut.
class Gzipper {
 public:
  Gzipper();
  ~Gzipper();

  /// Both append to `out` whatever is ready.
  void add(std::span<const std::byte> bytes, std::vector<std::byte>& out);
  void finish(std::vector<std::byte>& out);

 private:
  struct State;
  void deflate_pending(std::vector<std::byte>& out);

  std::unique_ptr<State> state_;
};

/// Inflates gzip members, and checks their CRCs and lengths. Throws kCorrupt, kTruncated, or kLimit as soon
/// as they give more than `max_bytes`. `expected` is a hint of their size.
std::vector<std::byte> gunzip(std::span<const std::byte> gzip, std::uint64_t max_bytes,
                              std::uint64_t expected = 0);

/// Inflates, unchecked, as much of the start of `gzip` as fits in `out`, and returns how much that was. The
/// input may be cut off. What is not gzip gives 0.
std::size_t gunzip_start(std::span<const std::byte> gzip, std::span<std::byte> out);

}  // namespace keg::codec
