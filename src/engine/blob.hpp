#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codec/chunk.hpp"
#include "io/fork.hpp"
#include "io/reader.hpp"
#include "tensorkeg/tensor.hpp"

namespace keg::engine {

using codec::kChunkBytes;

/// Where and how one chunk is stored.
struct Chunk {
  std::uint64_t offset = 0;
  std::uint32_t size = 0;
  std::uint32_t crc = 0;       ///< CRC32C of the stored bytes.
  std::uint32_t base_crc = 0;  ///< CRC32C of the base's bytes, if the codec needs them.
  codec::Id codec = codec::Id::kRaw;
};

/// The tensor that a blob's chunks are changes to.
struct Base {
  std::optional<Tensor> tensor{};  ///< Fit for `read_ranges`.
  std::string problem{};           ///< Why there is none.
  bool was_given = false;          ///< Whether the caller gave any base at all.
};

struct Derivation;

/// A run of bytes in an input, which lazy tensors are views of. A format fills it in, and then it is fixed.
struct Blob {
  ~Blob();

  io::ReaderPtr reader{};
  /// Its tensor's name, for messages. Empty for the root.
  std::string name{};
  /// When decoded.
  std::uint64_t size = 0;
  /// Where the bytes lie, if `chunks` is empty.
  std::uint64_t offset = 0;

  /// Empty, or one for each kChunkBytes of `size`.
  std::vector<Chunk> chunks{};
  /// What the codecs take the bytes to be.
  DType dtype{};
  std::unique_ptr<const Base> base{};

  /// A CRC-32 of all the bytes, for formats that have no checksums of chunks.
  std::optional<std::uint32_t> crc32{};
  /// Whether `crc32` has been seen to hold, so that a part can be read without reading the whole again.
  std::atomic<bool> crc32_holds{false};
  io::Mutex crc32_mutex{};

  /// Set if `reader` works the bytes out from other tensors: see derived.hpp.
  std::shared_ptr<const Derivation> derivation{};

  /// How the file really holds bytes that are derived, or that its format decoded on opening.
  struct Stored {
    std::string codec;
    std::uint64_t bytes;
    bool has_checksum;
  };
  std::unique_ptr<const Stored> stored{};

  [[nodiscard]] bool has_checksum() const {
    return !chunks.empty() || crc32 || (stored && stored->has_checksum);
  }
  /// That of its base. Null unless it is a delta against a lazy tensor.
  [[nodiscard]] const Blob* below() const;

  /// Where the bytes start, if they are stored as they are and in one piece.
  [[nodiscard]] std::optional<std::uint64_t> plain_offset() const;
  /// Throws kCorrupt unless the chunk's checksum holds for the bytes at `stored`.
  void check(const Chunk& chunk, const std::byte* stored) const;

  /// Throws an Error whose message starts with the file and the tensor.
  [[noreturn]] void fail(Code code, std::string_view problem) const;
};

/// Plain bytes with no checksum. Throws kTruncated, naming the tensor, if they are not all in the input.
std::shared_ptr<Blob> make_blob(io::ReaderPtr reader, std::string name, std::uint64_t offset,
                                std::uint64_t size);

/// How a tensor lies in its blob, if not densely from the start.
struct View {
  std::uint64_t offset = 0;  ///< In bytes.
  Shape strides{};
  bool big_endian = false;
  std::shared_ptr<const Attributes> attributes{};
};

/// Throws kCorrupt, naming the blob, if the shape is not possible or the view leaves the blob.
Tensor lazy_tensor(std::shared_ptr<Blob> blob, DType dtype, Shape shape, View view = {});

}  // namespace keg::engine
