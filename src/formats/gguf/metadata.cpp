#include "formats/gguf/metadata.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/text.hpp"
#include "formats/flat.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/gguf/strict.hpp"

namespace keg::formats::gguf {
namespace {

using Kind = Value::Kind;

// Why a value cannot be encoded. It never leaves this file.
struct Objection {
  std::string what;
};

bool is_array(const Value& bare) {
  return bare.kind() == Kind::kList || bare.kind() == Kind::kTuple || bare.kind() == Kind::kBytes;
}

// The type that one of our records gives a value, or the items of a list. Other records are looked through.
std::optional<Type> marked_type(const Value& value) {
  if (value.kind() != Kind::kRecord) return std::nullopt;
  const auto* found = std::ranges::find(kTypes, value.as_record().type, &TypeInfo::record);
  return found != std::end(kTypes) ? static_cast<Type>(found - kTypes) : marked_type(value.as_record().value);
}

Type type_of(const Value& value) {
  const Value& bare = unwrap(value);
  if (is_array(bare)) return Type::kArray;
  if (const std::optional<Type> marked = marked_type(value)) return *marked;
  if (bare.kind() == Kind::kBool) return Type::kBool;
  if (bare.kind() == Kind::kInt) return bare.is_big_int() ? Type::kU64 : Type::kI64;
  if (bare.kind() == Kind::kFloat) return Type::kF64;
  if (bare.kind() == Kind::kString) return Type::kString;
  throw Objection{fmt::format("a value of kind {}", to_string(bare.kind()))};
}

std::uint64_t integer_bits(const Value& integer, const TypeInfo& type) {
  Bytes bytes = integer.as_big_int();
  const bool negative = bytes.back() >= std::byte{0x80};
  if (!type.is_signed && bytes.size() > 1 && bytes.back() == std::byte{0}) bytes.pop_back();
  if (bytes.size() > type.bytes || (negative && !type.is_signed)) {
    throw Objection{fmt::format("an integer outside the range of {}", type.record)};
  }
  std::uint64_t bits = negative ? ~std::uint64_t{0} : 0;
  std::memcpy(&bits, bytes.data(), bytes.size());
  return bits;
}

std::uint64_t float_bits(double number, Type type) {
  if (type == Type::kF64) return std::bit_cast<std::uint64_t>(number);
  const std::uint32_t bits = narrow(number);
  if (std::isfinite(number) && !std::isfinite(widen(bits)))
    throw Objection{"a float outside the range of gguf.f32"};
  return bits;
}

std::uint64_t scalar_bits(const Value& bare, Type type) {
  const bool is_float = type == Type::kF32 || type == Type::kF64;
  if (type == Type::kBool && bare.kind() == Kind::kBool) return bare.as_bool() ? 1 : 0;
  if (info(type).is_integer && bare.kind() == Kind::kInt) return integer_bits(bare, info(type));
  if (is_float && bare.kind() == Kind::kFloat) return float_bits(bare.as_float(), type);
  if (is_float && bare.kind() == Kind::kInt && !bare.is_big_int()) {
    return float_bits(static_cast<double>(bare.as_int()), type);
  }
  throw Objection{fmt::format("a value of kind {} as a {}", to_string(bare.kind()), info(type).record)};
}

class Encoder {
 public:
  explicit Encoder(TreeLimits& limits) : limits_(limits) {}

  std::string pair(std::string_view key, const Value& value, Type type) {
    if (!is_utf8(key)) throw Objection{"a key that is not UTF-8"};
    append_text(out_, key);
    append_number(out_, static_cast<std::uint32_t>(type), 4);
    item(value, type, 1);
    limits_.add_entries(1);
    return std::move(out_);
  }

 private:
  void item(const Value& value, Type type, std::uint64_t depth) {
    const Value& bare = unwrap(value);
    if (type == Type::kArray && is_array(bare)) return array(bare, marked_type(value), depth);
    if (type == Type::kString && bare.kind() == Kind::kString) return append_text(out_, bare.as_string());
    append_number(out_, scalar_bits(bare, type), info(type).bytes);
  }

  void array(const Value& bare, std::optional<Type> marked, std::uint64_t depth) {
    limits_.check_depth(depth + 2);
    if (bare.kind() == Kind::kBytes) {
      limits_.add_entries(bare.as_bytes().size());
      append_number(out_, static_cast<std::uint32_t>(Type::kU8), 4);
      return append_text(out_, as_text(bare.as_bytes()));
    }
    const List& items = bare.as_list();
    limits_.add_entries(items.size());
    const Type type = marked ? *marked : items.empty() ? kTypeOfEmptyList : type_of(items[0]);
    append_number(out_, static_cast<std::uint32_t>(type), 4);
    append_number(out_, items.size(), 8);
    for (const Value& each : items) {
      if (!marked && type_of(each) != type) throw Objection{"a list whose items are not of one type"};
      item(each, type, depth + 1);
    }
  }

  TreeLimits& limits_;
  std::string out_;
};

std::uint32_t alignment_from(const Value& bare) {
  const auto alignment = static_cast<std::uint32_t>(scalar_bits(bare, Type::kU32));
  if (!std::has_single_bit(alignment)) throw Objection{"an alignment that is not a power of two"};
  return alignment;
}

}  // namespace

void append_number(std::string& out, std::uint64_t bits, std::size_t size) {
  out.append(reinterpret_cast<const char*>(&bits), size);
}

void append_text(std::string& out, std::string_view text) {
  append_number(out, text.size(), 8);
  out += text;
}

bool is_set(const WriteOptions& options, std::string_view key) {
  const Value* found = options.metadata.find({key});
  return found != nullptr && *found == Value(true);
}

std::string strict_objection(const WriteOptions& options, std::string_view fault) {
  if (fault.empty() || is_set(options, kLenientKey)) return {};
  return fmt::format("{}, which llama.cpp refuses,", fault);
}

EncodedMetadata encode_metadata(const WriteOptions& options, TreeLimits& limits) {
  EncodedMetadata encoded;
  if (options.metadata.is_null()) return encoded;
  for (const auto& [key, value] : options.metadata.as_map()) {
    if (key.text() == kLenientKey || key.text() == kPaddedKey) continue;
    try {
      const bool aligns = key.text() == kAlignmentKey;
      const std::uint32_t alignment = aligns ? alignment_from(unwrap(value)) : encoded.alignment;
      if (std::string what = strict_objection(options, strict_fault_of_pair(key.text(), value));
          !what.empty())
        throw Objection{std::move(what)};
      encoded.alignment = alignment;
      encoded.bytes += Encoder(limits).pair(key.text(), value, aligns ? Type::kU32 : type_of(value));
      ++encoded.pairs;
    } catch (const Objection& objection) {
      refuse_or_drop(options, "gguf", fmt::format("{} in metadata {}", objection.what, quote(key.text())));
    }
  }
  return encoded;
}

}  // namespace keg::formats::gguf
