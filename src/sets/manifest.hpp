#pragma once

#include <string>
#include <string_view>

#include "formats/recognise.hpp"
#include "sets/catalog.hpp"
#include "sets/file.hpp"
#include "sets/folder_names.hpp"
#include "tensorkeg/sharded.hpp"

// Reading the folder of a sharded checkpoint. docs/format.md is its specification.
namespace keg::sets {

/// The metadata key that makes a .keg a manifest. Its value is the version.
inline constexpr std::string_view kManifestKey = "tensorkeg.shards";
inline constexpr std::int64_t kManifestVersion = 1;
/// The type of the records in a shard.
inline constexpr std::string_view kPieceType = "tensorkeg.Piece";

/// What a shard with these pieces holds. Throws, naming `folder`, for one that does not fit its tensor.
Map shard_tree(const std::vector<Piece>& pieces, const std::string& folder);

/// Opens the shards that lie beside `manifest`, once each is seen to match its pin. `held` is as for
/// `open_parents`.
class Shards {
 public:
  Shards(const Location& manifest, const Value& pins, const ReadOptions& options, const Save* held = nullptr);

  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  void verify_framing() const;

 private:
  std::vector<std::unique_ptr<formats::Index>> indexes_;
  std::vector<Piece> pieces_;
  std::uint64_t bytes_ = 0;
};

bool is_manifest(const formats::Opened& opened);
/// The checkpoint as one tree.
formats::Opened open_manifest(const File& file, formats::Opened& manifest, const ReadOptions& options);
/// The same as its pieces.
Sharded open_pieces(const File& file, const ReadOptions& options);

}  // namespace keg::sets
