#include "formats/safetensors/safetensors.hpp"

#include "codec/checksum.hpp"
#include "core/bytes.hpp"

namespace keg::formats::safetensors {
namespace {

constexpr std::pair<std::string_view, DType::Id> kNames[] = {
    {"F32", DType::kF32},
    {"BF16", DType::kBF16},
    {"F16", DType::kF16},
    {"F64", DType::kF64},
    {"BOOL", DType::kBool},
    {"U8", DType::kU8},
    {"I8", DType::kI8},
    {"U16", DType::kU16},
    {"I16", DType::kI16},
    {"U32", DType::kU32},
    {"I32", DType::kI32},
    {"U64", DType::kU64},
    {"I64", DType::kI64},
    {"C64", DType::kC64},
    {"F8_E4M3", DType::kF8E4M3FN},
    {"F8_E5M2", DType::kF8E5M2},
    {"F8_E8M0", DType::kF8E8M0FNU},
    {"F8_E4M3FNUZ", DType::kF8E4M3FNUZ},
    {"F8_E5M2FNUZ", DType::kF8E5M2FNUZ},
    {"F6_E2M3", DType::kF6E2M3FN},
    {"F6_E3M2", DType::kF6E3M2FN},
    {"F4", DType::kF4E2M1FN},
};

// There is no magic number: a length that a header could have, and then a JSON object.
bool recognise(const io::Reader& /*reader*/, std::string_view head) {
  const std::size_t first = head.find_first_not_of(" \t\r\n", 8);
  if (first == std::string_view::npos || head[first] != '{') return false;
  const auto length = load_number<std::uint64_t>(head.data());
  return length >= 2 && length >> 36 == 0;
}

}  // namespace

std::optional<DType> dtype_called(std::string_view name) {
  for (const auto& [known, id] : kNames) {
    if (name == known) return id;
  }
  return {};
}

std::string_view name_of(DType dtype) {
  for (const auto& [name, id] : kNames) {
    if (dtype.id() == id) return name;
  }
  return {};
}

std::uint32_t header_crc(std::string_view header, std::size_t digits_at) {
  return codec::crc32c(as_bytes(header.substr(digits_at + 8)),
                       codec::crc32c(as_bytes(header.substr(0, digits_at))));
}

const Format kFormat{"safetensors", {".safetensors", ".sft"}, recognise, open, write};

}  // namespace keg::formats::safetensors
