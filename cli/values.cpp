#include "cli/values.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/names.hpp"
#include "cli/terminal.hpp"

namespace keg::cli {
namespace {

using Kind = Value::Kind;

void negate(Bytes& little_endian) {
  unsigned carry = 1;
  for (std::byte& byte : little_endian) {
    carry += std::to_integer<unsigned>(~byte);
    byte = static_cast<std::byte>(carry);
    carry >>= 8;
  }
}

std::string decimal_digits(Bytes big_endian) {
  std::string digits;
  while (std::ranges::any_of(big_endian, [](std::byte byte) { return byte != std::byte{0}; })) {
    unsigned remainder = 0;
    for (std::byte& byte : big_endian) {
      remainder = remainder << 8 | std::to_integer<unsigned>(byte);
      byte = static_cast<std::byte>(remainder / 10);
      remainder %= 10;
    }
    digits += static_cast<char>('0' + remainder);
  }
  return {digits.rbegin(), digits.rend()};
}

std::string shortened_string(std::string_view text, std::size_t room) {
  if (text.size() <= room) return cli::quoted(text);
  while (room > 0 && (text[room] & 0xc0) == 0x80) --room;  // Not in the middle of a character.
  return cli::quoted(text.substr(0, room)) + "...";
}

void append(std::string& out, const Value& wrapped, std::size_t longest) {
  const Value& value = content(wrapped);
  const std::size_t room = std::max<std::size_t>(longest - std::min(longest, out.size()), 16);
  const auto append_each = [&](const auto& children, const char* brackets, const auto& append_one) {
    out += brackets[0];
    const char* separator = "";
    for (const auto& child : children) {
      out += std::exchange(separator, ", ");
      if (out.size() > longest) {
        out += "...";
        break;
      }
      append_one(child);
    }
    out += brackets[1];
  };
  switch (value.kind()) {
    case Kind::kNull:
    case Kind::kRecord:
      out += "null";
      break;
    case Kind::kBool:
      out += value.as_bool() ? "true" : "false";
      break;
    case Kind::kInt: {
      const std::string digits = integer_text(value);
      const std::size_t kept = std::max<std::size_t>(room, 40);
      out += digits.size() > kept ? digits.substr(0, kept) + "..." : digits;
      break;
    }
    case Kind::kFloat:
      out += float_text(value.as_float());
      break;
    case Kind::kString:
      out += shortened_string(value.as_string(), room);
      break;
    case Kind::kBytes: {
      const std::span<const std::byte> bytes = value.as_bytes();
      out += '<' + hex_text(bytes.first(std::min(bytes.size(), room / 2)));
      out += bytes.size() > room / 2 ? "...>" : ">";
      break;
    }
    case Kind::kTensor:
      out += tensor_text(value.as_tensor());
      break;
    case Kind::kList:
    case Kind::kTuple:
      append_each(value.as_list(), value.kind() == Kind::kList ? "[]" : "()",
                  [&](const Value& item) { append(out, item, longest); });
      break;
    case Kind::kMap:
      append_each(value.as_map(), "{}", [&](const Entry& entry) {
        append(out, entry.key.is_int() ? Value(entry.key.number()) : Value(entry.key.text()), longest);
        append(out += ": ", entry.value, longest);
      });
      break;
  }
}

}  // namespace

std::string value_text(const Value& value, std::size_t longest) {
  std::string text;
  append(text, value, longest);
  return text;
}

std::string type_text(const Value& value) {
  const std::string name = value.kind() == Kind::kRecord ? printable(value.as_record().type)
                                                         : std::string(to_string(value.kind()));
  const Value& inside = content(value);
  const bool is_sequence = inside.kind() == Kind::kList || inside.kind() == Kind::kTuple;
  return is_sequence ? name + " of " + count_text(inside.as_list().size()) : name;
}

std::string tensor_text(const Tensor& tensor) {
  return tensor.dtype().name() + ' ' + to_string(tensor.shape());
}

std::string integer_text(const Value& integer) {
  if (!integer.is_big_int()) return std::to_string(integer.as_int());
  Bytes bytes = integer.as_big_int();
  const bool negative = bytes.back() >= std::byte{0x80};
  if (negative) negate(bytes);
  std::ranges::reverse(bytes);
  return (negative ? "-" : "") + (bytes.size() <= 512 ? decimal_digits(bytes) : "0x" + hex_text(bytes));
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string hex_text(std::span<const std::byte> bytes) {
  const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
  return fmt::format("{:02x}", fmt::join(first, first + bytes.size(), ""));
}

}  // namespace keg::cli
