#pragma once

#include <optional>
#include <string_view>

#include "formats/flat.hpp"
#include "formats/format.hpp"

// docs/formats/safetensors.md describes the layout, and the note that carries our checksums.
namespace keg::formats::safetensors {

inline constexpr std::string_view kMetadataKey = "__metadata__";

/// The note's key among the metadata. Its value starts with `kNoteStart`, ten digits of the header's length,
/// `kCrcField`, and eight hex digits of the checksum of all the header's other bytes.
inline constexpr std::string_view kNoteKey = "__tensorkeg__";
inline constexpr std::string_view kNoteStart = "1;length=";
inline constexpr std::string_view kCrcField = ";crc=";
inline constexpr std::string_view kChunksField = ";chunks=";
inline constexpr std::string_view kTieField = ";tie=";
inline constexpr std::string_view kBareField = ";bare";
/// Releases of transformers take a file with no metadata, but not one whose metadata lacks this key. So where
/// the note would be the only metadata, the key is added, and this field hides it again.
inline constexpr std::string_view kFormatKey = "format";
inline constexpr std::string_view kAddedFormatField = ";added-format";
/// The stock writer pads by fewer spaces than this, so a header that it wrote again shows itself.
inline constexpr std::size_t kLeastPadding = 8;

std::optional<DType> dtype_called(std::string_view name);
/// Empty if the format has no such type.
std::string_view name_of(DType dtype);

/// The header's checksum, whose own digits start at `digits_at`.
std::uint32_t header_crc(std::string_view header, std::size_t digits_at);

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options);
/// The tensors that `write` would store. It refuses what that would.
std::vector<Named> tensors_to_write(const Value& tree, const WriteOptions& options);
void write(const Value& tree, const WriteOptions& options, const OpenTarget& target);

extern const Format kFormat;

}  // namespace keg::formats::safetensors
