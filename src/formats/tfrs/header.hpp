#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tensorkeg/serial/tensor.hpp"

// The fixed part of a record.
namespace keg::formats::tfrs {

/// Like TVM's, these headers are little-endian fields of fixed width with no padding.
using Packed = wire::Tvm;

inline constexpr std::string_view kMagic = "TFRS";
inline constexpr std::string_view kMetaMagic = "META";
inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::size_t kMostDimensions = 8;

/// What follows the magic number.
struct Header {
  std::uint32_t version = kVersion;
  std::uint32_t dtype = 0;
  std::uint32_t device = 0;
  std::uint32_t rank = 0;
  std::array<std::uint32_t, kMostDimensions> sizes{};
  std::uint64_t byte_size = 0;
  std::uint32_t crc = 0;  ///< 0 if there is none.
};
inline constexpr std::size_t kHeaderBytes = 60;

/// Throws an Error that names neither the input nor the record.
serial::TensorType checked_type(const Header& header);

bool has_id(DType dtype);
/// For a tensor that the format can hold. The checksum is left 0.
Header header_of(const Tensor& tensor);

}  // namespace keg::formats::tfrs
