#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "tensorkeg/direct/index.hpp"
#include "tensorkeg/options.hpp"

#pragma GCC visibility push(default)
namespace keg::direct {

/// Writes a message, which refers to the numbers that it is given.
class Out {
 public:
  /// Whether these options ask for nothing that needs the general way. Throws if they cancel the call.
  static bool serves(const WriteOptions& options);

  /// The index starts with no features and no metadata.
  Out() noexcept { put(std::uint16_t{0}); }
  Out(const Out&) = delete;
  Out& operator=(const Out&) = delete;

  bool null() { return lead(Tag::kNull); }
  bool boolean(bool value) { return lead(value ? Tag::kTrue : Tag::kFalse); }
  bool integer(std::int64_t value) { return lead(Tag::kInt) && (varint(to_zigzag(value)), true); }
  bool number(double value) { return lead(Tag::kFloat) && (put(value), true); }
  bool text(std::string_view value) { return lead(Tag::kString) && sized(value.size(), value); }
  bool bytes(std::span<const std::byte> value) { return lead(Tag::kBytes) && sized(value.size(), value); }
  template <std::size_t N>
  [[gnu::always_inline]] bool numbers(DType dtype, const std::array<std::int64_t, N>& shape,
                                      std::span<const std::byte> data) {
    return lead(Tag::kTensor) && (varint(0), record(dtype, shape, data, nullptr));
  }
  bool tensor(const Tensor& value);
  bool tree(const Value& value);

  [[gnu::always_inline]] bool begin(Container& container, Tag tag, std::size_t count) {
    if (count > kLargestIndex || ++depth_ > kDeepest || !has_room(table_size(tag, count))) return false;
    put(tag);
    container.end = position();
    at_ += 4;
    if (tag != Tag::kRecord) varint(count);
    container.table = table_size(tag, count) != 0 ? position() : 0;
    at_ += table_size(tag, count);
    return true;
  }
  /// One of these two comes before each child.
  [[gnu::always_inline]] bool key(Container& map, std::string_view name) {
    if (map.table != 0) add_to_table(map, name);
    return sized(2 * name.size(), name);
  }
  bool item(Container& list) {
    if (list.table != 0) put_position(list.table + 4 * list.done++);
    return true;
  }
  bool end(const Container& container) { return put_position(container.end), --depth_, true; }

  /// After the root: replaces the contents of `message`, and keeps its memory.
  bool finish(Bytes& message);

  /// Or, for a caller that sends the parts from where they lie. The rest need it to have succeeded.
  bool close();
  [[nodiscard]] std::size_t header_size() const { return header_size_; }
  void put_header(std::byte* header) const;
  struct Part {
    const std::byte* data;
    /// Null for plain numbers.
    const Tensor* tensor;
    std::uint32_t size;
    /// From the end of the header.
    std::uint32_t offset;
    std::uint32_t checksum_at;
  };
  [[nodiscard]] std::span<const Part> parts() const { return {parts_.data(), part_count_}; }

 private:
  /// More than a tag, and any varint or fixed fields after it.
  static constexpr std::size_t kLongestLead = 16;

  [[nodiscard]] std::uint32_t position() const { return static_cast<std::uint32_t>(at_ - index_.data()); }
  [[nodiscard]] bool has_room(std::size_t size) const {
    return size <= kLargestIndex && position() + kLongestLead + size <= kLargestIndex;
  }
  bool lead(Tag tag) { return has_room(0) && (put(tag), true); }

  // As far as the compiler knows, a store of bytes may change `at_`. So each of these reads it once.
  template <class T>
  void put(T value) {
    std::byte* const at = at_;
    std::memcpy(at, &value, sizeof value);
    at_ = at + sizeof value;
  }
  [[gnu::always_inline]] void varint(std::uint64_t value) {
    std::byte* at = at_;
    for (; value >= 0x80; value >>= 7) *at++ = static_cast<std::byte>(value | 0x80);
    *at = static_cast<std::byte>(value);
    at_ = at + 1;
  }
  [[gnu::always_inline]] bool sized(std::uint64_t first, const auto& value) {
    if (!has_room(value.size())) return false;
    varint(first);
    std::byte* const at = at_;
    if (!value.empty()) std::memcpy(at, value.data(), value.size());
    at_ = at + value.size();
    return true;
  }
  void put_position(std::uint32_t at) {
    const std::uint32_t here = position();
    std::memcpy(&index_[at], &here, sizeof here);
  }

  [[gnu::always_inline]] bool record(DType dtype, const auto& shape, std::span<const std::byte> data,
                                     const Tensor* tensor) {
    if (shape.size() > kMostDimensions || dtype.id() == DType::kOpaque || data.size() > kLargestData ||
        !has_room(10 * shape.size())) {
      return false;
    }
    put(static_cast<std::uint16_t>(dtype.id() | shape.size() << 8));
    for (const std::int64_t size : shape) varint(static_cast<std::uint64_t>(size));
    if (data.empty()) return true;

    if (part_count_ == kMostTensors) return false;
    for (const Part& part : parts()) {
      if (part.data == data.data()) return false;  // They may be tied.
    }
    const auto size = static_cast<std::uint32_t>(data.size());
    const std::uint32_t alignment = size >= 64 ? 64 : std::bit_ceil(size);
    const std::uint32_t offset = (data_size_ + alignment - 1) & ~(alignment - 1);
    alignment_ = std::max(alignment_, alignment);
    data_size_ = offset + size;
    varint(0);  // plain storage
    varint(offset);
    parts_[part_count_++] = {data.data(), tensor, size, offset, position()};
    at_ += 4;
    return true;
  }

  void add_to_table(Container& map, std::string_view key_bytes);
  bool attributes(const Attributes* set);
  bool map(const Map& entries);
  bool fits();
  void finish_apart(Bytes& message);
  void put_message(std::byte* message);

  std::array<Part, kMostTensors> parts_;
  std::array<std::byte, kLargestIndex> index_;
  std::byte* at_ = index_.data();
  std::uint32_t depth_ = 0;
  std::uint32_t header_size_ = 0;
  std::uint32_t data_size_ = 0;
  std::uint32_t alignment_ = 1;
  std::uint32_t part_count_ = 0;
  std::uint32_t set_at_ = 0;
};

}  // namespace keg::direct
#pragma GCC visibility pop
