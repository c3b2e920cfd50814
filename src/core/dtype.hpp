#pragma once

#include <cstdint>
#include <optional>

#include "tensorkeg/dtype.hpp"

namespace keg {

/// The type whose id is `number`, if there is one. An opaque type comes back with one byte.
std::optional<DType> dtype_from_number(std::uint64_t number);

/// The bytes of one element of that type. 0 if there is none, or it is opaque, packed or quantised.
std::uint32_t element_bytes(std::uint8_t number);

/// DLPack's description of a scalar type.
struct DlType {
  std::uint8_t code;
  std::uint8_t bits;
};
std::optional<DlType> to_dl_type(DType dtype);
std::optional<DType> from_dl_type(DlType type);

}  // namespace keg
