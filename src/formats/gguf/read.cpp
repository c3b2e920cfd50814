#include <algorithm>
#include <bit>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/derived.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/gguf/strict.hpp"
#include "formats/gguf/types.hpp"
#include "io/cursor.hpp"

namespace keg::formats::gguf {
namespace {

struct TensorInfo {
  std::string name;
  DType dtype{};
  Shape shape{};
  std::uint64_t offset = 0;  // From the start of the data.
  std::uint64_t size = 0;
  // Set for a type that is not known. `size` is then only what it must take at least.
  std::optional<std::uint32_t> unknown_type{};
};

class Parser {
 public:
  Parser(const io::ReaderPtr& reader, const Limits& limits)
      : reader_(reader),
        cursor_(*reader),
        file_(printable(reader->name())),
        tree_limits_(limits, file_),
        max_header_bytes_(limits.max_header_bytes) {}

  std::unique_ptr<Index> parse() {
    read_version();
    const std::uint64_t tensor_count = number(8);
    Map metadata = read_metadata(number(8));
    const std::uint64_t alignment = alignment_of(metadata);
    std::vector<TensorInfo> infos = read_tensor_infos(tensor_count, alignment);
    check_no_overlap(infos);
    note_oddities(metadata, infos);
    Value tree = make_tensors(infos, round_up(cursor_.offset(), alignment));
    return std::make_unique<Index>(std::move(tree), metadata.empty() ? Value() : Value(std::move(metadata)));
  }

 private:
  void read_version() {
    if (cursor_.text(kMagic.size()) != kMagic) {
      reader_->fail(Code::kUnknownFormat, "not a GGUF file: it does not start with \"GGUF\"");
    }
    auto version = static_cast<std::uint32_t>(number(4));
    // Nothing but the version shows the byte order.
    big_endian_ = version != 0 && (version & 0xffff) == 0;
    if (big_endian_) version = __builtin_bswap32(version);
    if (version != 2 && version != 3) {
      reader_->fail(Code::kUnsupported, "GGUF version {} is not supported: only 2 and 3 are", version);
    }
  }

  // Makes sure, before anything is allocated for them, that `count` things can follow.
  void expect(std::uint64_t count, std::uint64_t bytes_each) {
    const std::uint64_t size = std::min(count, (std::uint64_t{1} << 62) / bytes_each) * bytes_each;
    reader_->expect(cursor_.offset(), size, place_);
    if (!fits(cursor_.offset(), size, max_header_bytes_)) {
      reader_->fail(Code::kLimit, "the header takes more than the limit of {} bytes (max_header_bytes)",
                    max_header_bytes_);
    }
  }

  std::uint64_t number(std::size_t size) {
    expect(1, size);
    std::uint64_t bits = 0;
    std::memcpy(&bits, cursor_.bytes(size, place_).data(), size);
    return big_endian_ ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
  }

  std::string text() {
    const std::uint64_t size = number(8);
    expect(size, 1);
    return std::string(cursor_.text(size, place_));
  }

  Type type() {
    const std::uint64_t found = number(4);
    if (found >= std::size(kTypes))
      reader_->fail(Code::kCorrupt, "{} has the unknown value type {}", place_, found);
    return static_cast<Type>(found);
  }

  // An array may have a record around it. Any other value is bare.
  Value item(Type type, std::uint64_t depth) {
    if (type == Type::kArray) return array(depth);
    if (type == Type::kString) return text();
    const std::uint64_t bits = number(info(type).bytes);
    if (type == Type::kF32) return widen(static_cast<std::uint32_t>(bits));
    if (type == Type::kF64) return std::bit_cast<double>(bits);
    if (type == Type::kBool) {
      if (bits > 1) reader_->fail(Code::kCorrupt, "{} has a bool of {}, not 0 or 1", place_, bits);
      return bits == 1;
    }
    const int unused = 64 - 8 * info(type).bytes;
    return info(type).is_signed ? Value(static_cast<std::int64_t>(bits << unused) >> unused) : Value(bits);
  }

  Value array(std::uint64_t depth) {
    tree_limits_.check_depth(depth + 2);
    const Type items_type = type();
    const std::uint64_t count = number(8);
    expect(count, info(items_type).bytes);
    tree_limits_.add_entries(count);
    List items;
    // Arrays inside arrays could each claim all the remaining bytes.
    if (items_type != Type::kArray) items.reserve(count);
    while (items.size() < count) items.push_back(item(items_type, depth + 1));
    const bool plain = count == 0 ? items_type == kTypeOfEmptyList : info(items_type).is_plain;
    return marked(std::move(items), items_type, plain);
  }

  static Value marked(Value value, Type type, bool plain) {
    if (plain) return value;
    return Record{std::string(info(type).record), std::move(value)};
  }

  Map read_metadata(std::uint64_t count) {
    constexpr std::uint64_t kSmallestPair = 8 + 4 + 1;
    expect(count, kSmallestPair);
    tree_limits_.add_entries(count);
    Map metadata;
    while (metadata.size() < count) {
      place_ = "the metadata";
      std::string key = text();
      place_ = "metadata " + quote(key);
      const Type value_type = type();
      if (!metadata.insert(std::move(key),
                           marked(item(value_type, 1), value_type, info(value_type).is_plain))) {
        reader_->fail(Code::kCorrupt, "{} appears twice", place_);
      }
    }
    return metadata;
  }

  [[nodiscard]] std::uint64_t alignment_of(const Map& metadata) const {
    const Value* found = metadata.find(kAlignmentKey);
    if (found == nullptr) return kDefaultAlignment;
    const bool is_u32 = found->kind() == Value::Kind::kRecord &&
                        found->as_record().type == info(Type::kU32).record &&
                        unwrap(*found).kind() == Value::Kind::kInt;
    const std::uint64_t alignment = is_u32 ? unwrap(*found).as_int() : 0;
    if (!std::has_single_bit(alignment)) {
      reader_->fail(Code::kCorrupt, "{} must be a u32 that is a power of two", kAlignmentKey);
    }
    return alignment;
  }

  TensorInfo read_tensor_info(std::uint64_t alignment) {
    place_ = "the list of tensors";
    TensorInfo tensor{text()};
    place_ = "tensor " + quote(tensor.name);
    const std::uint64_t rank = number(4);
    if (rank > kMaxRank)
      reader_->fail(Code::kLimit, "{} has {} dimensions, more than {}", place_, rank, kMaxRank);
    tensor.shape.resize(rank);
    for (std::size_t i = rank; i-- > 0;) tensor.shape[i] = static_cast<std::int64_t>(number(8));

    const auto type_number = static_cast<std::uint32_t>(number(4));
    std::optional<DType> dtype = dtype_of(type_number);
    if (!dtype) {
      tensor.unknown_type = type_number;
      dtype = DType::opaque(1);
    }
    if (big_endian_ && dtype->block_elements() > 1 && dtype->alignment() > 1) {
      reader_->fail(Code::kUnsupported,
                    "{} has big-endian {} blocks, which are not supported: gguf-convert-endian can swap them",
                    place_, dtype->name());
    }
    const std::optional<std::uint64_t> size = dense_size(*dtype, tensor.shape);
    if (!size) {
      reader_->fail(Code::kCorrupt, "{}: no {} tensor can have shape {}", place_, dtype->name(),
                    to_string(tensor.shape));
    }
    tensor.dtype = *dtype;
    tensor.size = tensor.unknown_type ? std::min<std::uint64_t>(*size, 1) : *size;
    tensor.offset = number(8);
    if (tensor.offset % alignment != 0 || tensor.offset >> 62 != 0) {
      reader_->fail(Code::kCorrupt, "{} cannot start at offset {} of data that is aligned to {}", place_,
                    tensor.offset, alignment);
    }
    return tensor;
  }

  std::vector<TensorInfo> read_tensor_infos(std::uint64_t count, std::uint64_t alignment) {
    constexpr std::uint64_t kSmallestInfo = 8 + 4 + 4 + 8;
    place_ = "the list of tensors";
    expect(count, kSmallestInfo);
    tree_limits_.add_entries(count);
    std::vector<TensorInfo> infos;
    while (infos.size() < count) infos.push_back(read_tensor_info(alignment));
    return infos;
  }

  void check_no_overlap(const std::vector<TensorInfo>& infos) const {
    std::vector<const TensorInfo*> placed;
    for (const TensorInfo& tensor : infos) {
      if (tensor.size != 0) placed.push_back(&tensor);
    }
    std::ranges::stable_sort(placed, {}, &TensorInfo::offset);
    for (std::size_t i = 1; i < placed.size(); ++i) {
      if (placed[i - 1]->offset + placed[i - 1]->size <= placed[i]->offset) continue;
      reader_->fail(Code::kCorrupt, "tensors {} and {} overlap", quote(placed[i - 1]->name),
                    quote(placed[i]->name));
    }
  }

  void note_oddities(Map& metadata, const std::vector<TensorInfo>& infos) const {
    const auto is_odd_pair = [](const Entry& pair) {
      return !strict_fault_of_pair(pair.key.text(), pair.value).empty();
    };
    const auto is_odd_tensor = [](const TensorInfo& tensor) {
      return !strict_fault_of_tensor(tensor.name, tensor.shape).empty();
    };
    if (std::ranges::any_of(metadata, is_odd_pair) || std::ranges::any_of(infos, is_odd_tensor))
      metadata[kLenientKey] = true;
    if (infos.empty() && cursor_.remaining() != 0) metadata[kPaddedKey] = true;
  }

  // It has a name and a shape, and reading it fails. Its bytes are taken to reach to the next tensor's.
  [[nodiscard]] Tensor unreadable(TensorInfo& tensor, std::uint64_t start, std::uint64_t end) const {
    const std::string type = fmt::format("ggml type {}", tensor.unknown_type.value());
    const auto refuse = [reader = reader_, name = tensor.name, type](std::uint64_t, std::span<std::byte>,
                                                                     bool) {
      reader->fail(Code::kUnsupported, "tensor {} has {}, which is not known. The others can be read",
                   quote(name), type);
    };
    auto blob =
        engine::derived_blob({.inputs = {engine::stored_bytes(reader_, start, end - start)}, .make = refuse},
                             tensor.name, dense_size(tensor.dtype, tensor.shape).value());
    blob->stored = std::make_unique<engine::Blob::Stored>(engine::Blob::Stored{type, end - start, false});
    return engine::lazy_tensor(std::move(blob), tensor.dtype, std::move(tensor.shape),
                               {.attributes = share_attributes({.dtype_spelling = type})});
  }

  [[nodiscard]] Value make_tensors(std::vector<TensorInfo>& infos, std::uint64_t data_start) const {
    // The last tensor goes first, so that a cut-off download is told the size of the whole file.
    const auto last =
        std::ranges::max_element(infos, {}, [](const TensorInfo& t) { return t.offset + t.size; });
    if (last != infos.end())
      reader_->expect(data_start + last->offset, last->size, "tensor " + quote(last->name));

    std::vector<std::uint64_t> starts{reader_->size()};
    for (const TensorInfo& tensor : infos) starts.push_back(data_start + tensor.offset);
    std::ranges::sort(starts);

    Map tensors;
    for (TensorInfo& tensor : infos) {
      const std::uint64_t start = data_start + tensor.offset;
      Tensor lazy =
          tensor.unknown_type
              ? unreadable(tensor, start, *std::ranges::lower_bound(starts, start + tensor.size))
              : engine::lazy_tensor(engine::make_blob(reader_, tensor.name, start, tensor.size), tensor.dtype,
                                    std::move(tensor.shape), {.big_endian = big_endian_});
      if (infos.size() == 1 && tensor.name.empty()) return lazy;
      if (!tensors.insert(tensor.name, std::move(lazy))) {
        reader_->fail(Code::kCorrupt, "tensor {} appears twice", quote(tensor.name));
      }
    }
    return tensors;
  }

  const io::ReaderPtr& reader_;
  io::Cursor cursor_;
  std::string file_;
  TreeLimits tree_limits_;
  std::uint64_t max_header_bytes_;
  bool big_endian_ = false;
  std::string place_ = "the header";  // What is being read, for messages.
};

bool recognise(const io::Reader& /*reader*/, std::string_view head) { return head.starts_with(kMagic); }

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  return Parser(reader, options.limits).parse();
}

}  // namespace

const Format kFormat{"gguf", {".gguf"}, recognise, open, write};

}  // namespace keg::formats::gguf
