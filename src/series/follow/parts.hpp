#pragma once

#include "core/strided.hpp"
#include "engine/control.hpp"
#include "io/memory.hpp"
#include "series/follow/patch.hpp"

namespace keg::series {

/// The CRC32C of one chunk of a stored tensor, and of what is held of that.
struct Sums {
  std::uint32_t whole = 0;
  std::uint32_t held = 0;
};

/// What one chunk of a stored tensor does to a part.
struct ChunkChange {
  /// The range of the part's dense bytes that lies in the chunk.
  std::uint64_t position = 0;
  std::uint64_t size = 0;
  /// The CRC32C of what was there.
  std::uint32_t found = 0;
  Patch patch{};
};

/// The box that a holding shares with one stored tensor, which in a sharded step is one piece.
struct Part {
  std::size_t holding;
  /// What tells it from others, and is the same in each step.
  std::string key;
  /// Lazy, and dropped once it is read.
  Tensor source;
  /// Where the box lies in `source`: its first byte, and the rest from there.
  std::int64_t first_byte;
  Runs runs;
  bool is_whole;
  /// The box in the holding's whole tensor.
  Shape start;
  Shape shape;
  /// Its values in CPU memory, unless nobody keeps them. If `is_blank`, they count as all changed.
  std::optional<Tensor> view{};
  bool is_blank = false;

  /// One for each chunk of `source`: at the step that is held, if they are known, and at the new one.
  const std::vector<Sums>* before = nullptr;
  std::vector<Sums> after{};
  std::vector<ChunkChange> chunks{};
};

/// The bytes of a view in one chunk: where they lie, or a copy in `buffer`.
std::span<const std::byte> bytes_in(const Tensor& view, const ChunkChange& chunk, io::Buffer& buffer);

/// Reads each part's source, and fills in the last two fields. With `from_held`, a chain ends at the step
/// that is held, and it returns the parts for which that is not there as it should be.
std::vector<std::size_t> find_changes(const std::vector<Part*>& parts, bool from_held,
                                      engine::Control& control);

}  // namespace keg::series
