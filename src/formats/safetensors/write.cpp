#include "engine/write.hpp"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/blob.hpp"
#include "formats/flat.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "io/memory.hpp"

namespace keg::formats::safetensors {
namespace {

// The stock library opens no file with a longer one.
constexpr std::uint64_t kLongestHeader = 100'000'000;

std::string objection(const Named& named) {
  const DType dtype = named.tensor.dtype();
  if (name_of(dtype).empty()) return "the dtype " + dtype.name();
  if (named.tensor.element_count() * dtype.block_bytes() % dtype.block_elements() != 0) {
    return "packed elements that end inside a byte";
  }
  if (named.name == kMetadataKey) return "a tensor called " + quote(kMetadataKey);
  return is_utf8(named.name) ? "" : "a name that is not UTF-8";
}

std::vector<const Entry*> metadata_entries(const WriteOptions& options) {
  std::vector<const Entry*> entries;
  if (options.metadata.is_null()) return entries;
  for (const Entry& entry : options.metadata.as_map()) {
    const std::string& key = entry.key.text();
    if (key == kNoteKey) continue;  // copied from a file of ours by a tool that does not hide it
    if (entry.value.kind() == Value::Kind::kString && is_utf8(key) && is_utf8(entry.value.as_string())) {
      entries.push_back(&entry);
    } else {
      refuse_or_drop(options, kFormat.name,
                     fmt::format("the metadata {}, since it is not one string of UTF-8 text", quote(key)));
    }
  }
  return entries;
}

// With zeros for the header's length and for all checksums.
std::string blank_note(const std::vector<Named>& tensors, bool bare, bool adds_format) {
  std::vector<const Tensor*> pointers;
  std::uint64_t chunks = 0;
  for (const Named& named : tensors) {
    pointers.push_back(&named.tensor);
    chunks += divide_up(named.tensor.byte_size(), engine::kChunkBytes);
  }
  std::string note = fmt::format("{}{:010}{}{:08}{}", kNoteStart, 0, kCrcField, 0, kChunksField);
  note.append(std::min(8 * chunks, kLongestHeader), '0');
  const std::vector<std::size_t> first = first_tied(pointers);
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (first[i] != i) note += fmt::format("{}{:08x}{:08x}", kTieField, i, first[i]);
  }
  if (bare) note += kBareField;
  if (adds_format) note += kAddedFormatField;
  return note;
}

std::string header_json(const std::vector<Named>& tensors, const std::vector<std::uint64_t>& offsets,
                        const std::string& note, const std::vector<const Entry*>& metadata) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer json(buffer);
  const auto text = [&](std::string_view words) {
    // The writer reserves six bytes for each, in 32-bit arithmetic.
    words = words.substr(0, kLongestHeader);
    json.String(words.data(), words.size());
  };
  json.StartObject();
  if (!note.empty() || !metadata.empty()) {
    text(kMetadataKey);
    json.StartObject();
    const auto add = [&](std::string_view key, std::string_view value) {
      text(key);
      text(value);
    };
    if (!note.empty()) add(kNoteKey, note);
    for (const Entry* entry : metadata) add(entry->key.text(), entry->value.as_string());
    if (metadata.empty()) add(kFormatKey, "pt");
    json.EndObject();
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i].tensor;
    text(tensors[i].name);
    json.StartObject();
    text("dtype");
    text(name_of(tensor.dtype()));
    text("shape");
    json.StartArray();
    for (const std::int64_t size : tensor.shape()) json.Int64(size);
    json.EndArray();
    text("data_offsets");
    json.StartArray();
    json.Uint64(offsets[i]);
    json.Uint64(offsets[i] + tensor.byte_size());
    json.EndArray();
    json.EndObject();
  }
  json.EndObject();
  return {buffer.GetString(), buffer.GetSize()};
}

// `numbers` gives each tensor's number in the layout.
void seal(engine::Layout& layout, std::uint64_t length, const std::vector<std::size_t>& numbers) {
  const std::span<std::byte> bytes = layout.framing(8, length);
  const std::string_view header = as_text(bytes);
  char* const text = reinterpret_cast<char*>(bytes.data());
  // Into a field of zeros, and returns its end.
  const auto put = [](char* field, std::size_t width, std::uint64_t number, int base) {
    char digits[20];
    std::copy_backward(digits, std::to_chars(digits, std::end(digits), number, base).ptr, field + width);
    return field + width;
  };
  put(text + header.find(kNoteStart) + kNoteStart.size(), 10, length, 10);
  char* next = text + header.find(kChunksField) + kChunksField.size();
  for (const std::size_t number : numbers) {
    for (const std::uint32_t crc : layout.checksums(number)) next = put(next, 8, crc, 16);
  }
  const std::size_t digits_at = header.find(kCrcField) + kCrcField.size();
  put(text + digits_at, 8, header_crc(header, digits_at), 16);
}

}  // namespace

std::vector<Named> tensors_to_write(const Value& tree, const WriteOptions& options) {
  static_cast<void>(metadata_entries(options));
  return flatten(tree, options, {kFormat.name, objection});
}

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  const std::vector<Named> tensors = tensors_to_write(tree, options);

  // The format allows no padding, so the widest types go first to keep each aligned.
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::uint32_t> widths;
  for (const Named& named : tensors) {
    const DType dtype = named.tensor.dtype();
    widths.push_back(dtype.block_elements() == 1 ? dtype.block_bytes() : 1);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return widths[i]; });
  std::vector<std::uint64_t> offsets(tensors.size());
  for (std::uint64_t end = 0; const std::size_t i : order) {
    offsets[i] = std::exchange(end, end + tensors[i].tensor.byte_size());
  }

  const bool bare = unwrap(tree).is_tensor() && tensors.size() == 1;
  const std::vector<const Entry*> metadata = metadata_entries(options);
  std::string header = header_json(
      tensors, offsets, options.checksum ? blank_note(tensors, bare, metadata.empty()) : "", metadata);
  header.resize(round_up(8 + header.size() + kLeastPadding, io::kAlignment) - 8, ' ');
  if (const std::uint64_t most = std::min(kLongestHeader, options.limits.max_header_bytes);
      header.size() > most) {
    fail(Code::kLimit, "the safetensors header would take more than the {} bytes that {}. Save as .keg", most,
         most == kLongestHeader ? "the stock library opens" : "the limit max_header_bytes allows");
  }

  engine::Layout layout(options.checksum ? engine::Checksum::kChunks : engine::Checksum::kNone);
  layout.add_number<std::uint64_t>(header.size());
  options.checksum ? static_cast<void>(layout.add_unsealed(as_bytes(header))) : layout.add(header);
  std::vector<std::size_t> numbers(tensors.size());
  for (const std::size_t i : order) numbers[i] = layout.add(tensors[i].tensor);
  if (options.checksum) layout.seal = [&](engine::Layout& written) { seal(written, header.size(), numbers); };
  engine::write(layout, target(), options);
}

}  // namespace keg::formats::safetensors
