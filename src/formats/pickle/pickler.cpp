#include "formats/pickle/pickler.hpp"

#include <bit>
#include <utility>

#include "core/bytes.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"

namespace keg::formats::pickle {

void Pickler::op(Op op) {
  bytes_ += static_cast<char>(op);
  ++opcodes_;
}

template <class T>
void Pickler::op(Op code, T argument) {
  op(code);
  bytes_.append(reinterpret_cast<const char*>(&argument), sizeof argument);
}

Pickler::Pickler(const Limits& limits) : limits_(limits) { op(Op::kProto, std::uint8_t{2}); }

void Pickler::check_size(std::uint64_t more) const {
  if (!fits(bytes_.size(), more, limits_.max_header_bytes)) {
    fail(Code::kLimit, "the pickle takes more than {} bytes (the limit max_header_bytes)",
         limits_.max_header_bytes);
  }
}

void Pickler::integer(std::int64_t value) {
  if (std::in_range<std::uint8_t>(value)) return op(Op::kBinInt1, static_cast<std::uint8_t>(value));
  if (std::in_range<std::uint16_t>(value)) return op(Op::kBinInt2, static_cast<std::uint16_t>(value));
  if (std::in_range<std::int32_t>(value)) return op(Op::kBinInt, static_cast<std::int32_t>(value));
  // libtorch takes no other length.
  op(Op::kLong1, std::uint8_t{sizeof value});
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void Pickler::text(std::string_view text) {
  check_size(text.size());
  if (!std::in_range<std::uint32_t>(text.size())) {
    fail(Code::kUnsupported, "a pickle cannot hold a string of {} bytes", text.size());
  }
  op(Op::kBinUnicode, static_cast<std::uint32_t>(text.size()));
  bytes_ += text;
}

void Pickler::scalar(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kBool:
      return boolean(value.as_bool());
    case Value::Kind::kInt: {
      if (!value.is_big_int()) return integer(value.as_int());
      const Bytes digits = value.as_big_int();
      op(Op::kLong1, static_cast<std::uint8_t>(digits.size()));
      bytes_ += as_text(digits);
      return;
    }
    case Value::Kind::kFloat:
      return op(Op::kBinFloat, __builtin_bswap64(std::bit_cast<std::uint64_t>(value.as_float())));
    case Value::Kind::kString:
      return text(value.as_string());
    case Value::Kind::kBytes:
      begin_call("_codecs", "encode");
      text(latin1_to_utf8(as_text(value.as_bytes())));
      word("latin1");
      return end_call();
    default:
      return op(Op::kNone);
  }
}

void Pickler::shape(const Shape& sizes) {
  op(Op::kMark);
  for (const std::int64_t size : sizes) integer(size);
  op(Op::kTuple);
}

template <class Write>
void Pickler::once(std::string key, const Write& write) {
  const auto [place, is_new] = memo_.try_emplace(std::move(key), static_cast<std::uint32_t>(memo_.size()));
  if (is_new) write();
  if (const std::uint32_t index = place->second; index <= 0xff) {
    op(is_new ? Op::kBinPut : Op::kBinGet, static_cast<std::uint8_t>(index));
  } else {
    op(is_new ? Op::kLongBinPut : Op::kLongBinGet, index);
  }
}

void Pickler::word(std::string_view word) {
  once(std::string(word), [&] { text(word); });
}

void Pickler::global(std::string_view module, std::string_view name) {
  const std::string lines = std::string(module).append("\n").append(name).append("\n");
  once(lines, [&] {
    op(Op::kGlobal);
    bytes_ += lines;
  });
}

void Pickler::begin_call(std::string_view module, std::string_view name) {
  global(module, name);
  op(Op::kMark);
}

void Pickler::end_call() {
  op(Op::kTuple);
  op(Op::kReduce);
}

void Pickler::call(std::string_view module, std::string_view name) {
  global(module, name);
  op(Op::kEmptyTuple);
  op(Op::kReduce);
}

std::string Pickler::finish() && {
  op(Op::kStop);
  check_size(0);
  if (opcodes_ > max_opcodes(limits_)) {
    fail(Code::kLimit, "the pickle has more than {} opcodes (from the limit max_entries)",
         max_opcodes(limits_));
  }
  return std::move(bytes_);
}

}  // namespace keg::formats::pickle
