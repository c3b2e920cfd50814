#include "formats/gguf/strict.hpp"

#include <algorithm>

#include "core/tree.hpp"
#include "formats/gguf/types.hpp"

namespace keg::formats::gguf {
namespace {

constexpr std::size_t kLongestName = 63;
constexpr std::size_t kMostDimensions = 4;
constexpr std::size_t kLongestValue = 1 << 30;  // bytes of a string, or items of an array
constexpr std::int64_t kLeastAlignment = 8;

bool is_sequence(const Value& bare) {
  return bare.kind() == Value::Kind::kList || bare.kind() == Value::Kind::kTuple;
}

bool is_too_long(const Value& value) {
  const Value& bare = unwrap(value);
  if (bare.kind() == Value::Kind::kString) return bare.as_string().size() > kLongestValue;
  if (bare.kind() == Value::Kind::kBytes) return bare.as_bytes().size() > kLongestValue;
  return is_sequence(bare) &&
         (bare.as_list().size() > kLongestValue || std::ranges::any_of(bare.as_list(), is_too_long));
}

bool is_array_of_arrays(const Value& value) {
  if (value.kind() == Value::Kind::kRecord)
    return value.as_record().type == info(Type::kArray).record || is_array_of_arrays(value.as_record().value);
  if (!is_sequence(value) || value.as_list().empty()) return false;
  const Value& first = unwrap(value.as_list()[0]);
  return is_sequence(first) || first.kind() == Value::Kind::kBytes;
}

}  // namespace

std::string_view strict_fault_of_tensor(std::string_view name, const Shape& shape) {
  if (name.size() > kLongestName) return "a name of over 63 bytes";
  // It would end there, and may then be another tensor's.
  if (name.find('\0') != std::string_view::npos) return "a name with a NUL in it";
  return shape.size() > kMostDimensions ? "more than 4 dimensions" : "";
}

std::string_view strict_fault_of_pair(std::string_view key, const Value& value) {
  if (key.empty()) return "an empty key";
  const Value& bare = unwrap(value);
  if (key == kAlignmentKey && bare.kind() == Value::Kind::kInt && !bare.is_big_int() &&
      bare.as_int() < kLeastAlignment) {
    return "an alignment under 8";
  }
  if (is_array_of_arrays(value)) return "an array of arrays";
  return is_too_long(value) ? "a string or an array of over 2^30 items" : "";
}

}  // namespace keg::formats::gguf
