#include <bit>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"
#include "formats/keg/direct.hpp"
#include "formats/keg/keg.hpp"

namespace keg::direct {
namespace {

// More than a tag, and any varint or fixed fields after it.
constexpr std::size_t kLongestLead = 16;

}  // namespace

bool Out::serves(const WriteOptions& options) {
  if (formats::native::is_coded(options) || !options.metadata.is_null() || !options.format.empty() ||
      options.progress || options.threads < 0 || !are_ample(options.limits)) {
    return false;
  }
  if (options.cancelled && options.cancelled()) fail(Code::kCancelled, "cancelled");
  return true;
}

Out::Out() noexcept {
  varint(0);          // features
  fixed(Tag::kNull);  // metadata
}

inline bool Out::has_room(std::size_t size) const {
  return size <= kLargestIndex && at_ + kLongestLead + size <= kLargestIndex;
}

template <class T>
inline void Out::fixed(T value) {
  // A store of bytes might change any member, as far as the compiler knows.
  const std::uint32_t at = at_;
  store_number(index() + at, value);
  at_ = at + sizeof value;
}

inline void Out::varint(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) fixed<std::uint8_t>(value | 0x80);
  fixed<std::uint8_t>(value);
}

inline bool Out::sized(std::uint64_t lead, std::span<const std::byte> value) {
  if (!has_room(value.size())) return false;
  varint(lead);
  std::copy_n(value.data(), value.size(), index() + at_);
  at_ += value.size();
  return true;
}

bool Out::null() { return has_room(0) && (fixed(Tag::kNull), true); }
bool Out::boolean(bool value) { return has_room(0) && (fixed(value ? Tag::kTrue : Tag::kFalse), true); }
bool Out::number(double value) { return has_room(0) && (fixed(Tag::kFloat), fixed(value), true); }

bool Out::integer(std::int64_t value) {
  return has_room(0) && (fixed(Tag::kInt), varint(formats::native::to_zigzag(value)), true);
}

bool Out::text(std::string_view value) {
  return has_room(0) && (fixed(Tag::kString), sized(value.size(), as_bytes(value)));
}

bool Out::bytes(std::span<const std::byte> value) {
  return has_room(0) && (fixed(Tag::kBytes), sized(value.size(), value));
}

// A message may have one set beside the defaults, as those from Python do.
inline bool Out::attributes(const Attributes* set) {
  if (set != nullptr && (set->saved_on != Device() || !set->dtype_spelling.empty() || !set->metadata.empty()))
    return false;
  const std::uint16_t fields =
      set == nullptr ? 0 : static_cast<int>(set->framework) | set->requires_grad << 8;
  if (fields == 0) return varint(formats::native::kDefaultAttributes), true;
  if (set_at_ != 0) return varint(set_at_), fields == load_number<std::uint16_t>(index() + set_at_);
  varint(formats::native::kNewAttributes);
  set_at_ = at_;
  fixed(fields);
  fixed(kRestOfSet);
  return true;
}

[[gnu::always_inline]] inline bool Out::record(DType dtype, std::span<const std::int64_t> shape,
                                               std::span<const std::byte> data, const Tensor* tensor) {
  if (shape.size() > kMostDimensions || dtype.id() == DType::kOpaque || data.size() > largest_message() ||
      !has_room(kLongestLead + 10 * shape.size())) {
    return false;
  }
  fixed(Tag::kTensor);
  if (!attributes(tensor != nullptr ? Tensor::Impl::of(*tensor).attributes.get() : nullptr)) return false;
  fixed(dtype.id());
  varint(shape.size());
  for (const std::int64_t size : shape) varint(size);
  if (data.empty()) return true;

  // Two that start at one place may be tied.
  if (part_count_ == kMostTensors || std::ranges::count(parts(), data.data(), &Part::data) != 0) return false;
  const auto alignment = static_cast<std::uint32_t>(formats::native::alignment_for(data.size()));
  const std::uint32_t offset = (data_size_ + alignment - 1) & ~(alignment - 1);
  fixed(formats::native::Storing::kPlain);
  varint(offset);
  parts_[part_count_++] = {data.data(), static_cast<std::uint32_t>(data.size()), offset, at_, tensor};
  at_ += 4;
  alignment_ = std::max(alignment_, alignment);
  data_size_ = offset + data.size();
  return true;
}

bool Out::numbers(DType dtype, std::span<const std::int64_t> shape, std::span<const std::byte> data) {
  return record(dtype, shape, data, nullptr);
}

bool Out::tensor(const Tensor& value) {
  const Tensor::Impl& impl = Tensor::Impl::of(value);
  return engine::is_plain_memory(value) &&
         record(impl.dtype, impl.shape, {impl.data, impl.byte_size}, &value);
}

bool Out::begin(Container& container, Value::Kind kind, std::size_t count) {
  if (count > kLargestIndex || ++depth_ > kDeepest) return false;
  const std::size_t table_size = count > kLargestWithoutTable ? count * table_width(kind) : 0;
  if (!has_room(table_size)) return false;
  fixed(tag_of(kind));
  container = {.count = static_cast<std::uint32_t>(count), .end = at_};
  at_ += 4;
  if (kind != Value::Kind::kRecord) varint(count);
  if (table_size != 0) container.table = at_;
  at_ += table_size;
  return true;
}

// The table is kept in order.
static void add_entry(std::byte* table, std::uint32_t count, std::uint64_t entry) {
  std::byte* at = table + 8 * count;
  for (; at != table && load_number<std::uint64_t>(at - 8) > entry; at -= 8) std::memcpy(at, at - 8, 8);
  store_number(at, entry);
}

bool Out::any_key(Container& map, std::string_view name) {
  if (map.table != 0) add_entry(index() + map.table, map.done++, formats::native::table_entry(name, at_));
  return sized(2 * name.size(), as_bytes(name));
}

inline bool Out::key(Container& map, const Key& name) {
  if (!name.is_int()) return any_key(map, name.text());
  if (map.table != 0) add_entry(index() + map.table, map.done++, formats::native::table_entry(name, at_));
  return has_room(0) &&
         (varint(formats::native::kIntKey), varint(formats::native::to_zigzag(name.number())), true);
}

bool Out::item(Container& list) {
  if (list.table != 0) store_number(index() + list.table + 4 * list.done++, at_);
  return true;
}

bool Out::end(const Container& container) {
  store_number(index() + container.end, at_);
  --depth_;
  return true;
}

bool Out::map(const Map& entries) {
  Container container;
  if (!begin(container, Value::Kind::kMap, entries.size())) return false;
  for (const Entry& entry : entries) {
    if (!key(container, entry.key) || !tree(entry.value)) return false;
  }
  return end(container);
}

bool Out::tree(const Value& value) {
  using enum Value::Kind;
  Container container;
  switch (const Value::Kind kind = value.kind()) {
    case kNull:
      return null();
    case kBool:
      return boolean(value.as_bool());
    case kInt:
      return !value.is_big_int() && integer(value.as_int());
    case kFloat:
      return number(value.as_float());
    case kString:
      return text(value.as_string());
    case kBytes:
      return bytes(value.as_bytes());
    case kTensor:
      return tensor(value.as_tensor());
    case kList:
    case kTuple:
      return begin(container, kind, value.as_list().size()) &&
             std::ranges::all_of(value.as_list(),
                                 [&](const Value& one) { return item(container) && tree(one); }) &&
             end(container);
    case kMap:
      return map(value.as_map());
    case kRecord:
      const Record& held = value.as_record();
      return held.extra.is_null() && begin(container, kind, 0) &&
             sized(held.type.size(), as_bytes(held.type)) && null() && tree(held.value) && end(container);
  }
  return false;
}

bool Out::finish() {
  const std::uint32_t index_end = kFrontBytes + at_;
  header_size_ = (index_end + 4 + alignment_ - 1) & ~(alignment_ - 1);
  if (size() > largest_message()) return false;
  for (const Part& part : parts())
    store_number(index() + part.checksum_at, short_crc({part.data, part.size}));
  std::memset(&header_[index_end], 0, 64 + 4);
  const std::uint32_t crc = short_crc({index(), at_});
  store_number(&header_[index_end], crc);
  formats::native::put_front(header_.data(), size(), at_, header_size_, crc);
  return true;
}

void Out::copy_to(Bytes& message) const {
  if (std::ranges::any_of(parts(),
                          [&](const Part& part) { return lies_in({part.data, part.size}, message); })) {
    Bytes apart;
    copy_to(apart);
    return message.swap(apart);
  }
  message.resize(size());
  std::byte* const data = std::copy_n(header_.data(), header_size_, message.data());
  std::uint32_t done = 0;
  for (const Part& part : parts()) {
    std::fill(data + done, data + part.offset, std::byte{0});
    std::memcpy(data + part.offset, part.data, part.size);
    done = part.offset + part.size;
  }
}

}  // namespace keg::direct
