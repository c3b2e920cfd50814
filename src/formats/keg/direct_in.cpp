#include "core/bytes.hpp"
#include "core/dtype.hpp"
#include "core/tensor.hpp"
#include "formats/keg/direct.hpp"
#include "io/memory.hpp"
#include "tensorkeg/direct/in.hpp"

namespace keg::direct {

[[gnu::flatten]] bool In::open(std::span<const std::byte> message) {
  if (message.size() > largest_message() || message.size() < kFrontBytes || !are_ample(options_.limits) ||
      options_.device.type != Device::kCpu || options_.allocate || options_.progress ||
      options_.threads < 0) {
    return false;
  }
  const auto index_size = load_number<std::uint64_t>(&message[40]);
  const auto data_offset = load_number<std::uint64_t>(&message[48]);
  if (index_size > kLargestIndex || data_offset < kFrontBytes + index_size + 4 ||
      data_offset > message.size())
    return false;
  at_ = index_ = &message[kFrontBytes];
  end_ = index_ + index_size;
  data_ = message.subspan(data_offset);

  const auto crc = load_number<std::uint32_t>(end_);
  if (!formats::native::is_front(message.data(), message.size(), crc) ||
      !codec::agree(short_crc({index_, end_}), crc)) {
    return false;
  }
  if (owner_ == nullptr && options_.cancelled && options_.cancelled()) fail(Code::kCancelled, "cancelled");
  return expect(0) && null();  // no features, and no metadata
}

bool In::copy(std::span<const std::byte> data, void* to) const {
  return codec::agree(copy_and_sum(static_cast<std::byte*>(to), data), crc_) || !options_.verify;
}

bool In::attributes(bool& has_set) {
  std::uint64_t reference = 0;
  if (!varint(reference)) return false;
  has_set = reference != formats::native::kDefaultAttributes;
  if (reference != formats::native::kNewAttributes) return !has_set || reference == set_at_;
  set_at_ = position();
  std::uint8_t flags = 0;
  std::uint32_t rest = 0;
  if (!get(framework_) || !get(flags) || !get(rest)) return false;
  requires_grad_ = flags != 0;
  return framework_ <= Framework::kJax && flags <= 1 && rest == kRestOfSet;
}

bool In::tensor(Tensor& value) {
  bool has_set = false;
  std::uint8_t number = 0;
  std::uint8_t rank = 0;
  if (!expect(Tag::kTensor) || !attributes(has_set) || !get(number) || !get(rank)) return false;
  // Sizes of 0 are left out of the product, which then bounds the others.
  std::uint64_t bytes = element_bytes(number);
  if (bytes == 0 || rank > kMostDimensions) return false;
  std::array<std::int64_t, kMostDimensions> sizes;
  bool is_empty = false;
  for (std::size_t i = 0; i < rank; ++i) {
    std::uint64_t size = 0;
    if (!varint(size) || size > kLargestData) return false;
    sizes[i] = static_cast<std::int64_t>(size);
    is_empty = is_empty || size == 0;
    bytes *= std::max<std::uint64_t>(size, 1);
    if (bytes > kLargestData) return false;
  }
  std::span<const std::byte> data;
  if (!stored(is_empty ? 0 : bytes, data)) return false;

  const DType dtype = static_cast<DType::Id>(number);
  const bool is_view = owner_ != nullptr && !is_empty &&
                       (reinterpret_cast<std::uintptr_t>(data.data()) & (dtype.alignment() - 1)) == 0;
  const std::uint64_t size = data.size();
  std::shared_ptr<std::byte> own = is_view ? nullptr : std::move(io::allocate({&size, 1})[0]);
  if (is_view ? options_.verify && !codec::agree(short_crc(data), crc_) : !is_empty && !copy(data, own.get()))
    return false;
  Tensor::Impl& view = Tensor::Impl::renew(value);
  view.dtype = dtype;
  view.shape.assign(sizes.begin(), sizes.begin() + rank);
  view.byte_size = size;
  view.data = is_view ? const_cast<std::byte*>(data.data()) : own.get();
  view.owner = is_view ? *owner_ : std::move(own);
  view.writable = !is_view || writable_;
  if (has_set) view.attributes = share_attributes({.framework = framework_, .requires_grad = requires_grad_});
  return true;
}

bool In::table(Tag tag, std::size_t count) {
  std::span<const std::byte> entries;
  if (!take(table_size(tag, count), entries)) return false;
  for (std::size_t at = 8; tag == Tag::kMap && at < entries.size(); at += 8) {
    if (load_number<std::uint64_t>(&entries[at - 8]) >= load_number<std::uint64_t>(&entries[at]))
      return false;
  }
  return true;
}

// A table that rises, and has each of its map's entries, has nothing else.
bool In::is_in_table(Container map, std::string_view key_bytes, std::uint32_t at) const {
  const std::uint64_t entry = formats::native::table_entry(key_bytes, at);
  const auto entry_at = [&](std::uint32_t i) {
    return load_number<std::uint64_t>(index_ + map.table + 8 * i);
  };
  std::uint32_t low = 0;
  for (std::uint32_t count = map.count; count > 1; count -= count / 2) {
    if (entry_at(low + count / 2) <= entry) low += count / 2;
  }
  return entry_at(low) == entry;
}

bool In::list(Tag tag, List& items) {
  Container container;
  if (!begin(container, tag)) return false;
  items.resize(container.count);
  return std::ranges::all_of(items, [&](Value& one) { return item(container) && tree(one); }) &&
         end(container);
}

// Entries whose keys are the same as before keep their memory.
bool In::map(Map& entries) {
  Container container;
  if (!begin(container, Tag::kMap)) return false;
  if (entries.size() != container.count && !entries.empty()) entries = Map();
  bool is_same = !entries.empty();
  auto old = entries.begin();
  for (std::uint32_t i = 0; i < container.count; ++i) {
    const std::uint32_t entry_at = position();
    std::uint64_t first = 0;
    std::uint64_t stored = 0;
    std::string_view letters;
    if (!varint(first)) return false;
    const bool is_int = first == formats::native::kIntKey;
    if (is_int ? !varint(stored) : first % 2 != 0 || !take(first / 2, letters)) return false;
    const std::int64_t number = from_zigzag(stored);
    if (container.table != 0 &&
        !is_in_table(container, is_int ? as_text(std::as_bytes(std::span(&number, 1))) : letters, entry_at)) {
      return false;
    }
    if (is_same && old->key.is_int() == is_int && old->key.number() == number && old->key.text() == letters) {
      if (!tree((old++)->value)) return false;
      continue;
    }
    if (std::exchange(is_same, false)) {
      Map kept;
      for (auto entry = entries.begin(); entry != old; ++entry)
        kept.insert(entry->key, std::move(entry->value));
      entries = std::move(kept);
    }
    Value& value = entries[is_int ? Key(number) : Key(letters)];
    if (entries.size() != i + 1 || !tree(value)) return false;
  }
  return end(container);
}

bool In::tree(Value& value) {
  if (at_ == end_) return false;
  const auto as = [&]<class T>(bool (In::*read)(T&)) {
    T found{};
    return (this->*read)(found) && (value = found, true);
  };
  const auto become = [&](Value::Kind kind, const auto& make) {
    if (value.kind() != kind) value = make();
  };
  switch (const auto tag = static_cast<Tag>(*at_)) {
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
      become(Value::Kind::kTensor, [] { return Tensor(); });
      return tensor(const_cast<Tensor&>(value.as_tensor()));
    case Tag::kList:
      become(Value::Kind::kList, [] { return List(); });
      return list(tag, value.as_list());
    case Tag::kTuple:
      become(Value::Kind::kTuple, [] { return Value::tuple({}); });
      return list(tag, value.as_list());
    case Tag::kMap:
      become(Value::Kind::kMap, [] { return Map(); });
      return map(value.as_map());
    case Tag::kRecord: {
      Container container;
      std::string_view type;
      if (!begin(container, tag) || !sized(type) || !null()) return false;
      value = Record{std::string(type), {}};
      return tree(value.as_record().value) && end(container);
    }
    default:
      return false;
  }
}

}  // namespace keg::direct
