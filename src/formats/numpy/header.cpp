#include "formats/numpy/header.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "core/utf8.hpp"
#include "formats/numpy/literal.hpp"

namespace keg::formats::numpy {
namespace {

// Parsing takes many times a header's size in memory. NumPy itself stops at 10,000 bytes.
std::uint64_t longest_header(const Limits& limits) {
  return std::min<std::uint64_t>(limits.max_header_bytes, 16 << 20);
}

bool holds_objects(const Value& descr) {
  if (descr.kind() == Value::Kind::kString) return descr.as_string().starts_with("|O");
  if (descr.kind() != Value::Kind::kList) return false;
  return std::ranges::any_of(descr.as_list(), [](const Value& field) {
    const Value* type = field.find(1);
    return type != nullptr && holds_objects(*type);
  });
}

}  // namespace

Header read_header(const io::Reader& file, std::string_view name, const Take& take, const Limits& limits) {
  const auto fail = [&](Code code, std::string_view problem) {
    file.fail(code, "{}{}", name.empty() ? "" : "tensor " + quote(name) + ": ", problem);
  };
  if (take(kMagic.size()) != kMagic) fail(Code::kCorrupt, "it does not start as a .npy array does");
  const int version = load_number<std::uint16_t>(take(2).data());
  if (version < 1 || version > 3) {
    fail(Code::kUnsupported,
         fmt::format(".npy version {}.{} is not 1.0, 2.0 or 3.0", version & 0xff, version >> 8));
  }
  const std::uint64_t size =
      version == 1 ? load_number<std::uint16_t>(take(2).data()) : load_number<std::uint32_t>(take(4).data());
  if (size > longest_header(limits)) {
    fail(Code::kLimit,
         fmt::format("the header takes {} bytes, more than {} (the limit max_header_bytes, or 16 MiB)", size,
                     longest_header(limits)));
  }
  const std::string text = version == 3 ? std::string(take(size)) : latin1_to_utf8(take(size));
  const Value fields = parse_literal(text).value_or(Value());
  const Value* descr = fields.find("descr");
  const Value* order = fields.find("fortran_order");
  const Value* sizes = fields.find("shape");
  auto shape = sizes != nullptr ? shape_of(*sizes) : std::nullopt;
  const auto shown = [&] {
    return quote(std::string_view(text).substr(0, text.find_last_not_of(" \n") + 1));
  };
  if (descr == nullptr || order == nullptr || order->kind() != Value::Kind::kBool || !shape) {
    fail(Code::kCorrupt, "expected a header with descr, fortran_order and shape, found " + shown());
  }

  Header header{element_of(*descr), std::move(*shape), order->as_bool()};
  if (!header.element) {
    if (!holds_objects(*descr))
      fail(Code::kUnsupported, "the dtype is unknown, or takes no bytes, in " + shown());
    return header;
  }
  const auto data_size = dense_size(header.element->dtype, header.shape);
  if (!data_size) fail(Code::kCorrupt, "no array can have shape " + to_string(header.shape));
  header.data_size = *data_size;
  return header;
}

std::string objection_to(const Tensor& tensor) {
  if (descr_of(tensor)) return "";
  const std::string& spelling = tensor.attributes().dtype_spelling;
  return "the dtype " + (tensor.dtype().id() == DType::kOpaque ? quote(spelling) : tensor.dtype().name());
}

std::string header_of(const Tensor& tensor, const Limits& limits) {
  std::string text =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}",
                  to_literal(descr_of(tensor).value()), to_literal(shape_tuple(tensor.shape())));
  constexpr std::size_t kAlignment = 64;
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  const char version = !is_ascii ? '\3' : text.size() + kAlignment > 0xffff ? '\2' : '\1';
  const std::size_t size_bytes = version == 1 ? 2 : 4;
  std::string header = std::string(kMagic) + version + '\0';
  const std::size_t before = header.size() + size_bytes;
  text.resize(round_up(before + text.size() + 1, kAlignment) - before, ' ');
  text.back() = '\n';
  const std::uint64_t size = text.size();
  if (size > longest_header(limits)) {
    fail(Code::kLimit, "a .npy header takes {} bytes, more than {} (the limit max_header_bytes, or 16 MiB)",
         size, longest_header(limits));
  }
  return header.append(reinterpret_cast<const char*>(&size), size_bytes) + text;
}

}  // namespace keg::formats::numpy
