#include <algorithm>
#include <charconv>
#include <utility>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "engine/read.hpp"
#include "formats/safetensors/header.hpp"
#include "formats/safetensors/safetensors.hpp"

namespace keg::formats::safetensors {
namespace {

// Our note, read from left to right.
class Note {
 public:
  Note(const io::Reader& reader, std::string text) : reader_(reader), text_(std::move(text)) {}

  bool skip(std::string_view word) {
    const bool found = std::string_view(text_).substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }
  void expect(std::string_view word) { require(skip(word)); }
  std::uint64_t number(std::size_t digits, int base) {
    std::uint64_t value = 0;
    require(digits <= text_.size() - at_);
    const char* first = &text_[std::exchange(at_, at_ + digits)];
    require(std::from_chars(first, first + digits, value, base).ptr == first + digits);
    return value;
  }
  std::uint32_t hex() { return number(8, 16); }
  void require(bool sound) const {
    if (!sound)
      reader_.fail(Code::kCorrupt, "the checksums under the metadata key {} are malformed", quote(kNoteKey));
  }

 private:
  const io::Reader& reader_;
  std::string text_;
  std::size_t at_ = 0;
};

// Takes the note out of the metadata. Returns it, past its checksum, if it describes this very header.
std::optional<Note> take_note(Value& metadata, std::string_view json, const io::Reader& reader) {
  const Value* found = metadata.is_null() ? nullptr : metadata.as_map().find(kNoteKey);
  if (found == nullptr) return {};
  Note note(reader, found->as_string());
  metadata.as_map().erase(kNoteKey);
  if (metadata.as_map().empty()) metadata = nullptr;

  const std::string start = fmt::format("{}{:010}{}", kNoteStart, json.size(), kCrcField);
  const std::string lead = fmt::format(R"({{"{}":{{"{}":"{})", kMetadataKey, kNoteKey, start);
  if (!json.starts_with(lead) || !json.ends_with(std::string(kLeastPadding, ' '))) return {};
  note.expect(start);
  const std::uint32_t expected = note.hex();
  if (const std::uint32_t crc = header_crc(json, lead.size()); !codec::agree(crc, expected)) {
    reader.fail(Code::kCorrupt,
                "the header is damaged, or was edited in place: expected crc32c {:#010x}, found {:#010x}",
                expected, crc);
  }
  return note;
}

// The tensors must fill the rest of the file, with no gap and no overlap.
void check_offsets(const std::vector<Header::Item>& items, std::uint64_t data_offset,
                   const io::Reader& reader) {
  std::vector<const Header::Item*> sorted;
  sorted.reserve(items.size());
  for (const Header::Item& item : items) sorted.push_back(&item);
  const auto place = [](const Header::Item* item) { return std::pair(item->begin, item->end); };
  if (!std::ranges::is_sorted(sorted, {}, place)) std::ranges::sort(sorted, {}, place);
  std::uint64_t end = 0;
  for (const Header::Item* item : sorted) {
    if (item->begin != end) {
      reader.fail(Code::kCorrupt,
                  "tensor {}: expected its data at offset {}, found {}: tensors may not overlap or "
                  "leave gaps",
                  quote(item->name), end, item->begin);
    }
    end = item->end;
  }
  if (data_offset + end > reader.size()) {
    reader.fail(Code::kTruncated,
                "cut off: expected {} bytes, found {}. If it was copied or downloaded, get it again",
                data_offset + end, reader.size());
  }
  if (data_offset + end < reader.size()) {
    reader.fail(Code::kCorrupt, "expected {} bytes, found {}: something was added after its end",
                data_offset + end, reader.size());
  }
}

class SafetensorsIndex final : public Index {
 public:
  SafetensorsIndex(const io::ReaderPtr& reader, std::string_view json, const Limits& limits) : Index(Map()) {
    Header header = parse_header(json, *reader, limits);
    std::optional<Note> note = take_note(header.metadata, json, *reader);
    has_checksum = note.has_value();
    metadata_ = std::move(header.metadata);
    const std::uint64_t data_offset = 8 + json.size();

    std::vector<Value*> places;
    for (const Header::Item& item : header.items) {
      places.push_back(&tree_[item.name]);
      if (places.size() != tree_.as_map().size()) {
        reader->fail(Code::kCorrupt, "tensor {} appears twice in the header", quote(item.name));
      }
    }
    check_offsets(header.items, data_offset, *reader);

    if (note) note->expect(kChunksField);
    for (std::size_t i = 0; i < places.size(); ++i) {
      Header::Item& item = header.items[i];
      auto blob =
          engine::make_blob(reader, std::move(item.name), data_offset + item.begin, item.end - item.begin);
      for (std::uint64_t at = 0; note && at < blob->size; at += engine::kChunkBytes) {
        const auto size = static_cast<std::uint32_t>(std::min(engine::kChunkBytes, blob->size - at));
        blob->chunks.push_back({blob->offset + at, size, note->hex()});
      }
      *places[i] = engine::lazy_tensor(std::move(blob), item.dtype, std::move(item.shape));
    }
    if (note) tie(*note, places);
    if (note && note->skip(kBareField) && places.size() == 1) tree_ = Value(*places[0]);
    if (note && note->skip(kAddedFormatField)) metadata_ = nullptr;
  }

  void verify_framing() const override {
    engine::Control serial;
    engine::verify(second_copies_, serial);
  }

 private:
  void tie(Note& note, const std::vector<Value*>& places) {
    while (note.skip(kTieField)) {
      const std::uint32_t copy = note.hex();
      const std::uint32_t original = note.hex();
      note.require(original < copy && copy < places.size());
      const Tensor& tensor = places[original]->as_tensor();
      second_copies_.push_back(places[copy]->as_tensor());
      note.require(tensor.dtype() == second_copies_.back().dtype() &&
                   tensor.shape() == second_copies_.back().shape());
      *places[copy] = tensor;
    }
  }

  std::vector<Tensor> second_copies_;
};

}  // namespace

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  reader->expect(0, 8, "the header");
  const auto length = load_number<std::uint64_t>(reader->read(0, 8).data());
  reader->expect(8, length, "the header");
  if (length > options.limits.max_header_bytes) {
    reader->fail(Code::kLimit, "the header takes {} bytes, more than {} (the limit max_header_bytes)", length,
                 options.limits.max_header_bytes);
  }
  return std::make_unique<SafetensorsIndex>(reader, as_text(reader->read(8, length)), options.limits);
}

}  // namespace keg::formats::safetensors
