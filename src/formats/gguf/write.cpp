#include "engine/write.hpp"

#include "core/bytes.hpp"
#include "formats/flat.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/strict.hpp"

namespace keg::formats::gguf {
namespace {

constexpr std::uint32_t kVersion = 3;

std::string objection_to(const WriteOptions& options, const Named& named) {
  const Tensor& tensor = named.tensor;
  if (!number_of(tensor.dtype())) {
    const std::string& spelling = tensor.attributes().dtype_spelling;
    return spelling.starts_with("ggml") ? "the unknown " + printable(spelling)
                                        : "the dtype " + tensor.dtype().name();
  }
  if (!is_utf8(named.name)) return "a name that is not UTF-8";
  return strict_objection(options, strict_fault_of_tensor(named.name, tensor.shape()));
}

std::string header_of(const std::vector<Named>& tensors, const EncodedMetadata& metadata) {
  std::string header(kMagic);
  append_number(header, kVersion, 4);
  append_number(header, tensors.size(), 8);
  append_number(header, metadata.pairs, 8);
  header += metadata.bytes;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    append_text(header, name);
    const Shape& shape = tensor.shape();
    append_number(header, shape.size(), 4);
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) append_number(header, *size, 8);
    append_number(header, *number_of(tensor.dtype()), 4);
    append_number(header, offset, 8);
    offset += round_up(tensor.byte_size(), metadata.alignment);
  }
  return header;
}

}  // namespace

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  const std::vector<Named> tensors = flatten(
      tree, options, {.format = "gguf", .objection = std::bind_front(objection_to, std::cref(options))});
  TreeLimits limits(options.limits, "");
  limits.add_entries(tensors.size());
  const EncodedMetadata metadata = encode_metadata(options, limits);
  const std::string header = header_of(tensors, metadata);
  if (header.size() > options.limits.max_header_bytes) {
    fail(Code::kLimit, "the header would take {} bytes, more than the limit of {} (max_header_bytes)",
         header.size(), options.limits.max_header_bytes);
  }

  engine::Layout layout;
  layout.add(header);
  // A vocabulary ends with its header.
  if (!tensors.empty() || is_set(options, kPaddedKey)) layout.align(metadata.alignment);
  for (const Named& named : tensors) {
    layout.add(named.tensor);
    layout.align(metadata.alignment);
  }
  engine::write(layout, target(), options);
}

}  // namespace keg::formats::gguf
