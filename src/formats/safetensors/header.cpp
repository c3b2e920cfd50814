#include "formats/safetensors/header.hpp"

#include <charconv>
#include <utility>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "io/json.hpp"

namespace keg::formats::safetensors {
namespace {

class Parser {
 public:
  Parser(const io::Reader& reader, const Limits& limits) : reader_(reader), counted_(limits, reader.name()) {}

  Header header;

  void visit(const io::JsonEvent& event) {
    if (event.depth == 0) {
      if (event.kind != io::JsonEvent::kObject && event.kind != io::JsonEvent::kEnd) {
        reader_.fail(Code::kCorrupt, "the header is not a JSON object");
      }
    } else if (event.depth == 1 && event.kind == io::JsonEvent::kKey) {
      counted_.add_entries(1);
      in_metadata_ = event.text == kMetadataKey;
      if (in_metadata_ && std::exchange(saw_metadata_, true)) {
        reader_.fail(Code::kCorrupt, "{} appears twice in the header", quote(kMetadataKey));
      }
      if (!in_metadata_) header.items.push_back({std::string(event.text)});
      seen_ = 0;
    } else {
      in_metadata_ ? metadata(event) : item(event);
    }
  }

 private:
  enum Field { kOther = 0, kDType = 1, kShape = 2, kOffsets = 4 };

  void metadata(const io::JsonEvent& event) {
    if (event.depth == 1 && event.kind == io::JsonEvent::kObject) {
      header.metadata = Map();
    } else if (event.kind == io::JsonEvent::kKey) {
      key_ = event.text;
    } else if (event.depth == 2 && event.kind == io::JsonEvent::kString) {
      counted_.add_entries(1);
      if (!header.metadata.as_map().insert(key_, event.text)) {
        reader_.fail(Code::kCorrupt, "the metadata key {} appears twice", quote(key_));
      }
    } else if (event.depth == 2) {
      reader_.fail(Code::kCorrupt, "the metadata value of {} is not a string", quote(key_));
    } else if (event.kind != io::JsonEvent::kEnd && event.kind != io::JsonEvent::kNull) {
      reader_.fail(Code::kCorrupt, "the metadata is not a JSON object");
    }
  }

  [[noreturn]] void wrong(std::string_view problem, Code code = Code::kCorrupt) const {
    reader_.fail(code, "tensor {}: {}", quote(header.items.back().name), problem);
  }

  void item(const io::JsonEvent& event) {
    Header::Item& item = header.items.back();
    if (event.depth == 1) {
      if (event.kind == io::JsonEvent::kEnd) return finish(item);
      if (event.kind != io::JsonEvent::kObject) wrong("its entry in the header is not a JSON object");
    } else if (event.depth == 2 && event.kind == io::JsonEvent::kKey) {
      field_ = event.text == "dtype"          ? kDType
               : event.text == "shape"        ? kShape
               : event.text == "data_offsets" ? kOffsets
                                              : kOther;
      if ((seen_ & field_) != 0) wrong(fmt::format("{} appears twice", quote(event.text)));
      seen_ |= field_;
      numbers_.clear();
    } else if (field_ == kDType) {
      if (event.kind != io::JsonEvent::kString) wrong("its dtype is not a string");
      const std::optional<DType> dtype = dtype_called(event.text);
      if (!dtype)
        wrong(fmt::format("the dtype {} is not known to this release", quote(event.text)),
              Code::kUnsupported);
      item.dtype = *dtype;
    } else if (field_ != kOther) {
      numbers(event, item);
    }
  }

  void numbers(const io::JsonEvent& event, Header::Item& item) {
    if (event.depth == 2 && event.kind == io::JsonEvent::kArray) return;
    if (event.kind == io::JsonEvent::kEnd) {
      if (field_ == kShape) {
        item.shape = numbers_;
        return;
      }
      if (numbers_.size() != 2) wrong("its data_offsets are not two numbers");
      item.begin = numbers_[0];
      item.end = numbers_[1];
      return;
    }
    std::int64_t number = -1;
    const char* end = event.text.data() + event.text.size();
    if (event.depth != 3 || event.kind != io::JsonEvent::kNumber ||
        std::from_chars(end - event.text.size(), end, number).ptr != end || number < 0) {
      wrong(fmt::format("its {} must be a list of whole numbers from 0 to 2^63",
                        field_ == kShape ? "shape" : "data_offsets"));
    }
    if (numbers_.size() == kMaxRank) wrong(too_many_dimensions(), Code::kLimit);
    numbers_.push_back(number);
  }

  void finish(const Header::Item& item) const {
    if (seen_ != (kDType | kShape | kOffsets)) wrong("its entry lacks dtype, shape or data_offsets");
    const std::optional<std::uint64_t> size = dense_size(item.dtype, item.shape);
    if (!size) wrong(fmt::format("no tensor can have shape {}", to_string(item.shape)));
    if (item.end < item.begin || item.end - item.begin != *size) {
      wrong(fmt::format("{} {} takes {} bytes, but its data_offsets are [{}, {}]", item.dtype.name(),
                        to_string(item.shape), *size, item.begin, item.end));
    }
  }

  const io::Reader& reader_;
  TreeLimits counted_;
  bool in_metadata_ = false;
  bool saw_metadata_ = false;
  std::string key_;
  Field field_ = kOther;
  int seen_ = 0;
  Shape numbers_;
};

}  // namespace

Header parse_header(std::string_view json, const io::Reader& reader, const Limits& limits) {
  // A sound header is three deep, whatever the limit on trees.
  constexpr std::uint32_t kDeepest = 128;
  Parser parser(reader, limits);
  io::parse_json(json, reader, "the header", kDeepest,
                 [&](const io::JsonEvent& event) { parser.visit(event); });
  return std::move(parser.header);
}

}  // namespace keg::formats::safetensors
