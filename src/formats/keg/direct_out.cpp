#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "formats/keg/direct.hpp"
#include "formats/keg/keg.hpp"
#include "tensorkeg/direct/out.hpp"

namespace keg::direct {

bool Out::serves(const WriteOptions& options) {
  if (formats::native::is_coded(options) || !options.metadata.is_null() || !options.format.empty() ||
      options.progress || options.threads < 0 || !are_ample(options.limits)) {
    return false;
  }
  if (options.cancelled && options.cancelled()) fail(Code::kCancelled, "cancelled");
  return true;
}

// A message may have one set beside the defaults, as those from Python do.
bool Out::attributes(const Attributes* set) {
  if (set != nullptr && (set->saved_on != Device() || !set->dtype_spelling.empty() || !set->metadata.empty()))
    return false;
  const std::uint16_t fields =
      set == nullptr ? 0 : static_cast<int>(set->framework) | set->requires_grad << 8;
  if (fields == 0) return varint(formats::native::kDefaultAttributes), true;
  if (set_at_ != 0) return varint(set_at_), fields == load_number<std::uint16_t>(&index_[set_at_]);
  varint(formats::native::kNewAttributes);
  set_at_ = position();
  put(fields);
  put(kRestOfSet);
  return true;
}

bool Out::tensor(const Tensor& value) {
  const Tensor::Impl& impl = Tensor::Impl::of(value);
  const bool is_plain =
      !impl.blob && impl.strides.empty() && !impl.big_endian && impl.device.type == Device::kCpu;
  return is_plain && lead(Tag::kTensor) && attributes(impl.attributes.get()) &&
         record(impl.dtype, impl.shape, {impl.data, impl.byte_size}, &value);
}

// The table is kept in order.
void Out::add_to_table(Container& map, std::string_view key_bytes) {
  const std::uint64_t entry = formats::native::table_entry(key_bytes, position());
  std::byte* const table = &index_[map.table];
  std::byte* at = table + 8 * map.done++;
  for (; at != table && load_number<std::uint64_t>(at - 8) > entry; at -= 8) std::memcpy(at, at - 8, 8);
  store_number(at, entry);
}

bool Out::map(const Map& entries) {
  Container container;
  if (!begin(container, Tag::kMap, entries.size())) return false;
  for (const auto& [name, value] : entries) {
    if (const std::int64_t number = name.number(); name.is_int()) {
      if (!has_room(0)) return false;
      if (container.table != 0) add_to_table(container, as_text(std::as_bytes(std::span(&number, 1))));
      varint(formats::native::kIntKey);
      varint(to_zigzag(number));
    } else if (!key(container, name.text())) {
      return false;
    }
    if (!tree(value)) return false;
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
      return begin(container, kind == kList ? Tag::kList : Tag::kTuple, value.as_list().size()) &&
             std::ranges::all_of(value.as_list(),
                                 [&](const Value& one) { return item(container) && tree(one); }) &&
             end(container);
    case kMap:
      return map(value.as_map());
    case kRecord:
      const Record& held = value.as_record();
      return held.extra.is_null() && begin(container, Tag::kRecord, 0) &&
             sized(held.type.size(), held.type) && null() && tree(held.value) && end(container);
  }
  return false;
}

bool Out::fits() {
  header_size_ = (kFrontBytes + position() + 4 + alignment_ - 1) & ~(alignment_ - 1);
  return header_size_ + data_size_ <= largest_message();
}

bool Out::close() {
  if (!fits()) return false;
  for (const Part& part : parts()) store_number(&index_[part.checksum_at], short_crc({part.data, part.size}));
  return true;
}

void Out::put_header(std::byte* header) const {
  const std::uint32_t size = position();
  // Padding is under 64 bytes, and all else is written over these.
  std::memset(header + header_size_ - 64, 0, 64);
  const std::uint32_t crc = copy_and_sum(header + kFrontBytes, {index_.data(), size});
  store_number(header + kFrontBytes + size, crc);
  formats::native::put_front(header, header_size_ + data_size_, size, header_size_, crc);
}

void Out::put_message(std::byte* message) {
  std::byte* const data = message + header_size_;
  // Last first, so that the zeros before each part can run over what comes before it.
  for (std::size_t i = part_count_; i-- > 0;) {
    const Part& part = parts_[i];
    if (i != 0) std::memset(data + part.offset - 64, 0, 64);
    store_number(&index_[part.checksum_at], copy_and_sum(data + part.offset, {part.data, part.size}));
  }
  put_header(message);
}

[[gnu::noinline]] void Out::finish_apart(Bytes& message) {
  Bytes apart(header_size_ + data_size_);
  put_message(apart.data());
  message.swap(apart);
}

[[gnu::flatten]] bool Out::finish(Bytes& message) {
  if (!fits()) return false;
  const std::size_t size = header_size_ + data_size_;
  const auto is_view = [&](const Part& part) { return lies_in({part.data, part.size}, message); };
  if (size > message.capacity() || std::ranges::any_of(parts(), is_view)) return finish_apart(message), true;
  message.resize(size);
  put_message(message.data());
  return true;
}

}  // namespace keg::direct
