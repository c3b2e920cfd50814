#pragma once

#include <cstdint>
#include <string_view>

// The fixed parts of a zip file's records, as PKWARE's APPNOTE lays them out.
namespace keg::formats::zip {

inline constexpr std::uint16_t kStored = 0;
inline constexpr std::uint16_t kDeflated = 8;

inline constexpr std::uint16_t kEncrypted = 1;
inline constexpr std::uint16_t kHasDescriptor = 1 << 3;
inline constexpr std::uint16_t kUtf8Name = 1 << 11;

/// A field that is all ones has its real value in a zip64 record or extra field.
inline constexpr std::uint32_t kSeeZip64 = 0xffffffff;
inline constexpr std::uint16_t kZip64Field = 1;

#pragma pack(push, 1)

/// What both headers of an entry say.
struct Common {
  std::uint16_t version_needed = 20;
  std::uint16_t flags = kUtf8Name;
  std::uint16_t method = kStored;
  std::uint16_t time = 0;
  std::uint16_t date = 0x21;  // 1 January 1980, the earliest there is
  std::uint32_t crc = 0;
  std::uint32_t stored_size = 0;
  std::uint32_t size = 0;
  std::uint16_t name_size = 0;
  std::uint16_t extra_size = 0;
};

struct LocalHeader {
  static constexpr std::uint32_t kSignature = 0x04034b50;
  std::uint32_t signature = kSignature;
  Common common{};
};

/// Follows the data of an entry whose local header could not give its sizes.
struct Zip64Descriptor {
  std::uint32_t signature = 0x08074b50;
  std::uint32_t crc = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
};

struct CentralHeader {
  static constexpr std::uint32_t kSignature = 0x02014b50;
  std::uint32_t signature = kSignature;
  std::uint16_t version_made_by = 0x032d;  // Unix, 4.5
  Common common{};
  std::uint16_t comment_size = 0;
  std::uint16_t disk = 0;
  std::uint16_t internal_attributes = 0;
  std::uint32_t external_attributes = 0100644U << 16;
  std::uint32_t offset = 0;
};

struct Zip64End {
  static constexpr std::uint32_t kSignature = 0x06064b50;
  std::uint32_t signature = kSignature;
  std::uint64_t size_of_rest = 44;
  std::uint16_t version_made_by = 0x032d;
  std::uint16_t version_needed = 45;
  std::uint32_t disk = 0;
  std::uint32_t directory_disk = 0;
  std::uint64_t entries_on_disk = 0;
  std::uint64_t entries = 0;
  std::uint64_t directory_size = 0;
  std::uint64_t directory_offset = 0;
};

struct Zip64Locator {
  static constexpr std::uint32_t kSignature = 0x07064b50;
  std::uint32_t signature = kSignature;
  std::uint32_t disk = 0;
  std::uint64_t offset = 0;
  std::uint32_t disks = 1;
};

struct End {
  static constexpr std::string_view kSignature = "PK\5\6";
  std::uint32_t signature = 0x06054b50;
  std::uint16_t disk = 0;
  std::uint16_t directory_disk = 0;
  std::uint16_t entries_on_disk = 0;
  std::uint16_t entries = 0;
  std::uint32_t directory_size = 0;
  std::uint32_t directory_offset = 0;
  std::uint16_t comment_size = 0;
};

#pragma pack(pop)

static_assert(sizeof(LocalHeader) == 30 && sizeof(CentralHeader) == 46 && sizeof(Zip64End) == 56 &&
              sizeof(Zip64Locator) == 20 && sizeof(End) == 22);

}  // namespace keg::formats::zip
