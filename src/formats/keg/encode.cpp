#include "formats/keg/encode.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/bytes.hpp"
#include "formats/keg/nodes.hpp"

namespace keg::formats::native {
namespace {

using Kind = Value::Kind;

class Encoder {
 public:
  Encoder(std::span<Stored> stored, const std::function<std::size_t(const Tensor&)>& number_of,
          const Limits& limits)
      : stored_(stored),
        number_of_(number_of),
        limit_(std::min<std::uint64_t>(limits.max_header_bytes, UINT32_MAX)) {}

  Bytes encode(const Value& tree, const Value& metadata) {
    features();
    node(metadata);
    node(tree);
    out_.resize(size_);
    return std::move(out_);
  }

 private:
  std::byte* extend(std::uint64_t size) {
    if (size > out_.size() - size_) {
      if (size > limit_ - size_) {
        fail(Code::kLimit,
             "the index takes more than {} bytes (the limit max_header_bytes). Large data belongs "
             "in tensors",
             limit_);
      }
      out_.resize(std::min(limit_, std::max<std::uint64_t>({size_ + size, 2 * out_.size(), 256})));
    }
    size_ += size;
    return out_.data() + (size_ - size);
  }

  template <class T>
  void fixed(T number) {
    store_number(extend(sizeof number), number);
  }
  void varint(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) fixed<std::uint8_t>(number | 0x80);
    fixed<std::uint8_t>(number);
  }
  void zigzag(std::int64_t number) { varint(to_zigzag(number)); }
  void raw(std::span<const std::byte> bytes) { std::copy(bytes.begin(), bytes.end(), extend(bytes.size())); }
  void sized(std::span<const std::byte> bytes) {
    varint(bytes.size());
    raw(bytes);
  }
  void text(std::string_view text) { sized(as_bytes(text)); }

  void features() {
    std::vector<codec::Id> used;
    for (const Stored& tensor : stored_) {
      for (const engine::Chunk& chunk : tensor.chunks) {
        if (chunk.codec != codec::Id::kRaw && std::ranges::count(used, chunk.codec) == 0)
          used.push_back(chunk.codec);
      }
    }
    std::ranges::sort(used);
    varint(used.size());
    for (const codec::Id id : used) text(codec::name(id));
  }

  void node(const Value& value) {
    switch (value.kind()) {
      case Kind::kNull:
        return fixed(Tag::kNull);
      case Kind::kBool:
        return fixed(value.as_bool() ? Tag::kTrue : Tag::kFalse);
      case Kind::kInt:
        fixed(value.is_big_int() ? Tag::kBigInt : Tag::kInt);
        return value.is_big_int() ? sized(value.as_big_int()) : zigzag(value.as_int());
      case Kind::kFloat:
        fixed(Tag::kFloat);
        return fixed(value.as_float());
      case Kind::kString:
        fixed(Tag::kString);
        return text(value.as_string());
      case Kind::kBytes:
        fixed(Tag::kBytes);
        return sized(value.as_bytes());
      case Kind::kTensor:
        return tensor(value.as_tensor());
      case Kind::kList:
        return container(Tag::kList, [&] { list(value.as_list()); });
      case Kind::kTuple:
        return container(Tag::kTuple, [&] { list(value.as_list()); });
      case Kind::kMap:
        return container(Tag::kMap, [&] { map(value.as_map()); });
      case Kind::kRecord:
        return container(Tag::kRecord, [&] {
          text(value.as_record().type);
          node(value.as_record().extra);
          node(value.as_record().value);
        });
    }
  }

  template <class Body>
  void container(Tag tag, const Body& body) {
    fixed(tag);
    const std::uint32_t end_at = size_;
    extend(4);
    body();
    store_number(&out_[end_at], size_);
  }

  void list(const List& items) {
    varint(items.size());
    const bool has_table = items.size() > kLargestWithoutTable;
    const std::uint32_t table_at = size_;
    if (has_table) extend(4 * items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (has_table) store_number(&out_[table_at + 4 * i], size_);
      node(items[i]);
    }
  }

  void map(const Map& entries) {
    varint(entries.size());
    const bool has_table = entries.size() > kLargestWithoutTable;
    const std::uint32_t table_at = size_;
    if (has_table) extend(8 * entries.size());
    std::vector<std::uint64_t> table;
    for (const auto& [key, value] : entries) {
      if (has_table) table.push_back(table_entry(key, size_));
      varint(key.is_int() ? kIntKey : 2 * key.text().size());
      key.is_int() ? zigzag(key.number()) : raw(as_bytes(key.text()));
      node(value);
    }
    std::ranges::sort(table);
    if (has_table) std::memcpy(&out_[table_at], table.data(), 8 * table.size());
  }

  void attributes(const Attributes& set) {
    if (last_set_ != nullptr && set == *last_set_) return varint(last_reference_);
    if (set == Attributes()) return varint(kDefaultAttributes);
    const std::uint32_t start = size_;
    varint(kNewAttributes);
    fixed(set.framework);
    fixed<std::uint8_t>(set.requires_grad ? 1 : 0);
    zigzag(set.saved_on.type);
    zigzag(set.saved_on.index);
    text(set.dtype_spelling);
    varint(set.metadata.size());
    for (const auto& [key, value] : set.metadata) {
      text(key);
      text(value);
    }
    last_reference_ = start + 1;
    if (last_set_ != nullptr) {
      // Most trees have one set, so the first is entered here only when a second turns up.
      if (sets_.empty())
        sets_.emplace(as_text({&out_[first_set_.first], first_set_.second}), first_set_.first);
      const auto [earlier, is_new] = sets_.emplace(as_text({&out_[start + 1], size_ - start - 1}), start + 1);
      if (!is_new) {
        std::fill(out_.begin() + start, out_.begin() + size_, std::byte{0});
        size_ = start;
        varint(last_reference_ = earlier->second);
      }
    } else {
      first_set_ = {start + 1, size_ - start - 1};
    }
    last_set_ = &set;
  }

  void tensor(const Tensor& tensor) {
    Stored& stored = stored_[number_of_(tensor)];
    fixed(stored.record_at != 0 ? Tag::kTied : Tag::kTensor);
    attributes(tensor.attributes());
    if (stored.record_at != 0) return varint(stored.record_at);

    stored.record_at = size_;
    fixed(tensor.dtype().id());
    if (tensor.dtype().id() == DType::kOpaque) varint(tensor.dtype().block_bytes());
    varint(tensor.shape().size());
    for (const std::int64_t size : tensor.shape()) varint(size);
    if (tensor.byte_size() != 0) stored.chunks.empty() ? plain(tensor, stored) : coded(stored);
  }

  void plain(const Tensor& tensor, Stored& stored) {
    fixed(Storing::kPlain);
    varint(stored.offset);
    stored.checksums_at = size_;
    extend(4 * divide_up(tensor.byte_size(), engine::kChunkBytes));
  }

  void coded(const Stored& stored) {
    const engine::Chunk& first = stored.chunks[0];
    if (stored.chunks.size() == 1 && first.codec == codec::Id::kRaw) {
      fixed(Storing::kPlain);
      varint(first.offset);
      return fixed(first.crc);
    }
    const bool is_delta = std::ranges::any_of(stored.chunks, codec::needs_base, &engine::Chunk::codec);
    fixed(is_delta ? Storing::kDelta : Storing::kCoded);
    if (is_delta) text(stored.base_name);
    for (const engine::Chunk& chunk : stored.chunks) {
      fixed(chunk.offset);
      fixed(chunk.size | std::uint32_t{static_cast<std::uint8_t>(chunk.codec)} << 24);
      fixed(chunk.crc);
      if (is_delta) fixed(chunk.base_crc);
    }
  }

  std::span<Stored> stored_;
  const std::function<std::size_t(const Tensor&)>& number_of_;
  std::uint64_t limit_;
  Bytes out_;  // zeros past `size_`
  std::uint32_t size_ = 0;

  std::unordered_map<std::string, std::uint32_t> sets_;
  std::pair<std::uint32_t, std::size_t> first_set_;  // offset and size
  const Attributes* last_set_ = nullptr;
  std::uint32_t last_reference_ = 0;
};

}  // namespace

Bytes encode_index(const Value& tree, const Value& metadata, std::span<Stored> stored,
                   const std::function<std::size_t(const Tensor&)>& number_of, const Limits& limits) {
  return Encoder(stored, number_of, limits).encode(tree, metadata);
}

}  // namespace keg::formats::native
