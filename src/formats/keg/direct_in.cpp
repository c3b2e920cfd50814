#include "core/bytes.hpp"
#include "core/dtype.hpp"
#include "core/tensor.hpp"
#include "formats/keg/direct.hpp"
#include "io/memory.hpp"

namespace keg::direct {

struct In::Found {
  bool has_set;
  DType::Id dtype;
  std::size_t rank;
  std::array<std::int64_t, kMostDimensions> sizes;
  std::span<const std::byte> data;
};

bool In::open(std::span<const std::byte> message) {
  if (message.size() < kFrontBytes || message.size() > largest_message() || !are_ample(options_.limits) ||
      options_.device.type != Device::kCpu || options_.allocate || options_.progress ||
      options_.threads < 0) {
    return false;
  }
  const auto index_size = load_number<std::uint64_t>(&message[40]);
  const auto data_offset = load_number<std::uint64_t>(&message[48]);
  if (index_size > kLargestIndex || data_offset < kFrontBytes + index_size + 4 ||
      data_offset > message.size())
    return false;
  index_ = message.subspan(kFrontBytes, index_size);
  data_ = message.subspan(data_offset);

  const auto crc = load_number<std::uint32_t>(index_.data() + index_size);
  if (!formats::native::is_front(message.data(), message.size(), index_size, data_offset, crc) ||
      !codec::agree(short_crc(index_), crc)) {
    return false;
  }
  if (owner_ == nullptr && options_.cancelled && options_.cancelled()) fail(Code::kCancelled, "cancelled");
  return expect(0) && null();  // no features, and no metadata
}

template <class T>
inline bool In::fixed(T& value) {
  if (index_.size() - at_ < sizeof value) return false;
  value = load_number<T>(&index_[at_]);
  at_ += sizeof value;
  return true;
}

inline bool In::expect(std::uint8_t byte) {
  return at_ < index_.size() && index_[at_] == std::byte{byte} && (++at_, true);
}

[[gnu::always_inline]] inline bool In::varint(std::uint64_t& value) {
  value = 0;
  std::uint8_t byte = 0;
  if (at_ < index_.size() && index_[at_] < std::byte{0x80}) return fixed(byte), value = byte, true;
  for (int shift = 0; fixed(byte) && (shift < 63 || byte == 1) && (shift == 0 || byte != 0); shift += 7) {
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

inline bool In::take(std::uint64_t size, std::span<const std::byte>& value) {
  if (size > index_.size() - at_) return false;
  value = index_.subspan(at_, size);
  at_ += size;
  return true;
}

static constexpr std::uint8_t byte_of(auto tag) { return static_cast<std::uint8_t>(tag); }

bool In::null() { return expect(byte_of(Tag::kNull)); }
bool In::number(double& value) { return expect(byte_of(Tag::kFloat)) && fixed(value); }
bool In::has_text() const { return at_ < index_.size() && index_[at_] == std::byte{byte_of(Tag::kString)}; }

bool In::boolean(bool& value) {
  value = expect(byte_of(Tag::kTrue));
  return value || expect(byte_of(Tag::kFalse));
}

bool In::integer(std::int64_t& value) {
  std::uint64_t stored = 0;
  return expect(byte_of(Tag::kInt)) && varint(stored) && (value = formats::native::from_zigzag(stored), true);
}

bool In::text(std::string_view& value) {
  std::uint64_t size = 0;
  std::span<const std::byte> letters;
  return expect(byte_of(Tag::kString)) && varint(size) && take(size, letters) &&
         (value = as_text(letters), true);
}

bool In::bytes(std::span<const std::byte>& value) {
  std::uint64_t size = 0;
  return expect(byte_of(Tag::kBytes)) && varint(size) && take(size, value);
}

inline bool In::attributes(bool& has_set) {
  std::uint64_t reference = 0;
  if (!varint(reference)) return false;
  has_set = reference != formats::native::kDefaultAttributes;
  if (reference != formats::native::kNewAttributes) return !has_set || reference == set_at_;
  set_at_ = at_;
  std::uint8_t flags = 0;
  std::uint32_t rest = 0;
  if (!fixed(framework_) || !fixed(flags) || !fixed(rest)) return false;
  requires_grad_ = flags != 0;
  return framework_ <= Framework::kJax && flags <= 1 && rest == kRestOfSet;
}

[[gnu::always_inline]] inline bool In::record(Found& found) {
  std::uint8_t number = 0;
  std::uint8_t rank = 0;
  if (!expect(byte_of(Tag::kTensor)) || !attributes(found.has_set) || !fixed(number) || !fixed(rank))
    return false;
  // Sizes of 0 are left out of the product, which then bounds the others.
  std::uint64_t bytes = element_bytes(number);
  if (bytes == 0 || rank > kMostDimensions) return false;
  found.dtype = static_cast<DType::Id>(number);
  found.rank = rank;
  bool is_empty = false;
  for (std::size_t i = 0; i < rank; ++i) {
    std::uint64_t size = 0;
    if (!varint(size) || size > engine::kChunkBytes) return false;
    found.sizes[i] = static_cast<std::int64_t>(size);
    is_empty = is_empty || size == 0;
    bytes *= std::max<std::uint64_t>(size, 1);
    if (bytes > engine::kChunkBytes) return false;
  }
  found.data = {};
  if (is_empty) return true;

  std::uint64_t offset = 0;
  std::uint32_t crc = 0;
  if (!expect(byte_of(formats::native::Storing::kPlain)) || !varint(offset) || !fixed(crc) ||
      offset < data_end_ || !fits(offset, bytes, data_.size())) {
    return false;
  }
  data_end_ = offset + bytes;
  found.data = data_.subspan(offset, bytes);
  return !options_.verify || codec::agree(short_crc(found.data), crc);
}

bool In::numbers(DType dtype, std::span<std::int64_t> shape, std::span<const std::byte>& data) {
  Found found;
  if (!record(found) || found.dtype != dtype.id() || found.rank != shape.size()) return false;
  shape[0] = found.sizes[0];
  for (std::size_t i = 1; i < shape.size(); ++i) {
    if (shape[i] != found.sizes[i]) return false;
  }
  data = found.data;
  return true;
}

bool In::tensor(Tensor& value) {
  Found found;
  if (!record(found)) return false;
  Tensor::Impl& view = Tensor::Impl::renew(value);
  view.dtype = found.dtype;
  view.shape.assign(found.sizes.begin(), found.sizes.begin() + found.rank);
  view.byte_size = found.data.size();
  if (found.has_set)
    view.attributes = share_attributes({.framework = framework_, .requires_grad = requires_grad_});
  const auto address = reinterpret_cast<std::uintptr_t>(found.data.data());
  if (owner_ != nullptr && view.byte_size != 0 && (address & (view.dtype.alignment() - 1)) == 0) {
    view.data = const_cast<std::byte*>(found.data.data());
    view.owner = *owner_;
    view.writable = writable_;
  } else {
    std::shared_ptr<std::byte> memory = std::move(io::allocate({&view.byte_size, 1})[0]);
    view.data = memory.get();
    view.owner = std::move(memory);
    view.writable = true;
    std::copy_n(found.data.data(), found.data.size(), view.data);
  }
  return true;
}

bool In::begin(Container& container, Value::Kind kind) {
  container = {};
  if (!expect(byte_of(tag_of(kind))) || !fixed(container.end) || ++depth_ > kDeepest) return false;
  if (kind == Value::Kind::kRecord) return true;
  std::uint64_t count = 0;
  // Each child takes a byte at least.
  if (!varint(count) || count > index_.size() - at_) return false;
  container.count = count;
  if (count <= kLargestWithoutTable) return true;
  container.table = at_;
  std::span<const std::byte> table;
  if (!take(count * table_width(kind), table)) return false;
  for (std::size_t at = 8; kind == Value::Kind::kMap && at < table.size(); at += 8) {
    if (load_number<std::uint64_t>(&table[at - 8]) >= load_number<std::uint64_t>(&table[at])) return false;
  }
  return true;
}

// A table that rises, and has each of its map's entries, has nothing else.
bool In::is_in_table(const Container& map, std::uint64_t entry) const {
  const auto entry_at = [&](std::uint32_t i) {
    return load_number<std::uint64_t>(&index_[map.table + 8 * i]);
  };
  std::uint32_t low = 0;
  for (std::uint32_t count = map.count; count > 1; count -= count / 2) {
    if (entry_at(low + count / 2) <= entry) low += count / 2;
  }
  return entry_at(low) == entry;
}

bool In::any_key(const Container& map, std::string_view name) {
  if (map.table != 0 && !is_in_table(map, formats::native::table_entry(name, at_))) return false;
  std::uint64_t lead = 0;
  std::span<const std::byte> letters;
  return varint(lead) && lead == 2 * name.size() && take(name.size(), letters) && as_text(letters) == name;
}

bool In::item(Container& list) {
  return list.table == 0 || load_number<std::uint32_t>(&index_[list.table + 4 * list.done++]) == at_;
}

bool In::list(Value::Kind kind, List& items) {
  Container container;
  if (!begin(container, kind)) return false;
  items.resize(container.count);
  return std::ranges::all_of(items, [&](Value& one) { return item(container) && tree(one); }) &&
         end(container);
}

bool In::map(Map& entries) {
  Container container;
  if (!begin(container, Value::Kind::kMap)) return false;
  for (std::uint32_t i = 0; i < container.count; ++i) {
    const auto entry_at = static_cast<std::uint32_t>(at_);
    std::uint64_t lead = 0;
    std::uint64_t stored = 0;
    std::span<const std::byte> letters;
    if (!varint(lead)) return false;
    const bool is_int = lead == formats::native::kIntKey;
    if (is_int ? !varint(stored) : lead % 2 != 0 || !take(lead / 2, letters)) return false;
    Key name = is_int ? Key(formats::native::from_zigzag(stored)) : Key(as_text(letters));
    if (container.table != 0 && !is_in_table(container, formats::native::table_entry(name, entry_at)))
      return false;
    Value& value = entries[std::move(name)];
    if (entries.size() != i + 1 || !tree(value)) return false;
  }
  return end(container);
}

bool In::tree(Value& value) {
  if (at_ == index_.size()) return false;
  const auto as = [&]<class T>(bool (In::*read)(T&)) {
    T found{};
    return (this->*read)(found) && (value = std::move(found), true);
  };
  switch (const auto tag = static_cast<Tag>(index_[at_])) {
    case Tag::kNull:
      return value = {}, null();
    case Tag::kFalse:
    case Tag::kTrue:
      return as(&In::boolean);
    case Tag::kInt:
      return as(&In::integer);
    case Tag::kFloat:
      return as(&In::number);
    case Tag::kString:
      return as(&In::text);
    case Tag::kBytes: {
      std::span<const std::byte> found;
      return bytes(found) && (value = Bytes(found.begin(), found.end()), true);
    }
    case Tag::kTensor:
      return as(&In::tensor);
    case Tag::kList:
    case Tag::kTuple:
      value = tag == Tag::kList ? Value(List()) : Value::tuple({});
      return list(value.kind(), value.as_list());
    case Tag::kMap:
      value = Map();
      return map(value.as_map());
    case Tag::kRecord: {
      Container container;
      std::uint64_t size = 0;
      std::span<const std::byte> type;
      if (!begin(container, Value::Kind::kRecord) || !varint(size) || !take(size, type) || !null())
        return false;
      value = Record{std::string(as_text(type)), {}};
      return tree(value.as_record().value) && end(container);
    }
    default:
      return false;
  }
}

}  // namespace keg::direct
