#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/blob.hpp"
#include "engine/control.hpp"
#include "io/target.hpp"

namespace keg::engine {

struct Coded {
  Tensor tensor;
  std::optional<Tensor> base{};
  std::vector<Chunk> chunks{};  ///< Filled in as it is written.
};

/// Coded chunks are written a few megabytes at a time, each lot after a header that says where it ends.
struct Framing {
  std::size_t header_bytes;
  std::function<void(std::span<std::byte> header, std::uint64_t end)> fill_header;
};

/// Compresses tensors, or stores their changes, from `offset` on. Returns where the last frame ends. The
/// bytes do not depend on the number of threads.
std::uint64_t write_coded(std::span<Coded> tensors, std::uint64_t offset, const Framing& framing,
                          io::Target& target, const WriteOptions& options, Control& control);

}  // namespace keg::engine
