#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tensorkeg/dtype.hpp"

// The numbers and names that GGUF's reader and writer share.
namespace keg::formats::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr std::uint32_t kDefaultAlignment = 32;

/// The types of metadata values, by their numbers in the file.
enum class Type : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

struct TypeInfo {
  /// The Record that marks a value of this type, or a list of them.
  std::string_view record;
  /// The fewest bytes that one takes in the file.
  std::uint8_t bytes;
  /// Whether a Value's kind alone stands for this type.
  bool is_plain = false;
  bool is_integer = false;
  bool is_signed = false;
};

inline constexpr TypeInfo kTypes[] = {
    {.record = "gguf.u8", .bytes = 1, .is_integer = true},
    {.record = "gguf.i8", .bytes = 1, .is_integer = true, .is_signed = true},
    {.record = "gguf.u16", .bytes = 2, .is_integer = true},
    {.record = "gguf.i16", .bytes = 2, .is_integer = true, .is_signed = true},
    {.record = "gguf.u32", .bytes = 4, .is_integer = true},
    {.record = "gguf.i32", .bytes = 4, .is_integer = true, .is_signed = true},
    {.record = "gguf.f32", .bytes = 4},
    {.record = "gguf.bool", .bytes = 1, .is_plain = true},
    {.record = "gguf.string", .bytes = 8, .is_plain = true},
    {.record = "gguf.array", .bytes = 12, .is_plain = true},
    {.record = "gguf.u64", .bytes = 8, .is_integer = true},
    {.record = "gguf.i64", .bytes = 8, .is_plain = true, .is_integer = true, .is_signed = true},
    {.record = "gguf.f64", .bytes = 8, .is_plain = true},
};

constexpr const TypeInfo& info(Type type) { return kTypes[static_cast<std::uint32_t>(type)]; }

/// An empty list says nothing of its items, and stands for an empty array of this type.
inline constexpr Type kTypeOfEmptyList = Type::kString;

/// Between dtypes and ggml's type numbers.
std::optional<DType> dtype_of(std::uint32_t number);
std::optional<std::uint32_t> number_of(DType dtype);

/// Between the bits of an f32 and a double. A cast would change the bits of a signalling NaN.
double widen(std::uint32_t bits);
std::uint32_t narrow(double number);

}  // namespace keg::formats::gguf
