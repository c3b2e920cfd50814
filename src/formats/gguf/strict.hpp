#pragma once

#include <string_view>

#include "tensorkeg/value.hpp"

// What GGUF's grammar allows and llama.cpp's reader refuses. Each function names the fault, or returns "".
namespace keg::formats::gguf {

std::string_view strict_fault_of_tensor(std::string_view name, const Shape& shape);
std::string_view strict_fault_of_pair(std::string_view key, const Value& value);

}  // namespace keg::formats::gguf
