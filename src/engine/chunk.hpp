#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/blob.hpp"
#include "io/memory.hpp"

// Decoding one chunk of a blob, through any chain of deltas under it.
namespace keg::engine {

/// Replaces `values`, which hold the chunk's base if it needs one, with what `stored` stands for. Throws
/// kCorrupt.
void decode_chunk(const Blob& blob, const Chunk& chunk, const std::byte* stored, std::span<std::byte> values,
                  bool only_check = false);
[[noreturn]] void fail_invalid(const Blob& blob, const Chunk& chunk);

/// Whether a change gives these values, which can be told without its base.
bool is_result(const Blob& blob, const Chunk& chunk, std::span<const std::byte> values);

/// Puts in `out` the base of the chunk that starts at byte `begin`, and checks it. If that base lies at `out`
/// already, it is taken to have been checked. With `only_check`, `out` may be left as it is, and a base that
/// was not given is no error. Throws kBase.
void fetch_base(const Blob& blob, std::uint64_t begin, std::span<std::byte> out, bool only_check);

}  // namespace keg::engine
