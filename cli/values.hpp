#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tensorkeg/value.hpp"

// Values as text for the terminal.
namespace keg::cli {

inline constexpr std::size_t kWhole = std::string::npos;

/// One line in the style of Python, cut with "..." soon after `longest` bytes. Records are looked through.
std::string value_text(const Value& value, std::size_t longest = 72);

/// "integer", "list of 625", or the type of the record around it.
std::string type_text(const Value& value);

/// "f32 [2, 3]"
std::string tensor_text(const Tensor& tensor);

/// Decimal, or past 512 bytes, where that would take quadratic time, hexadecimal with "0x".
std::string integer_text(const Value& integer);

/// The shortest digits that give the number back, with ".0" if there would be no point.
std::string float_text(double number);

std::string hex_text(std::span<const std::byte> bytes);

}  // namespace keg::cli
