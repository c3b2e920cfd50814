#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <span>

#include "tensorkeg/direct/index.hpp"
#include "tensorkeg/options.hpp"

#pragma GCC visibility push(default)
namespace keg::direct {

/// Reads a message. Each call takes the next value only if it is of that kind.
class In {
 public:
  /// The options must outlive it. With an `owner`, which must too, tensors are views where they can be.
  In(const ReadOptions& options, const std::shared_ptr<const void>* owner, bool writable) noexcept
      : options_(options), owner_(owner), writable_(writable) {}
  /// Checks all but the tensors' bytes. Throws only if the options cancel the call.
  bool open(std::span<const std::byte> message);

  [[nodiscard]] bool is_at(Tag tag) const { return at_ != end_ && *at_ == static_cast<std::byte>(tag); }
  bool null() { return expect(Tag::kNull); }
  bool boolean(bool& value) { return (value = expect(Tag::kTrue)) || expect(Tag::kFalse); }
  [[gnu::always_inline]] bool integer(std::int64_t& value) {
    std::uint64_t stored = 0;
    return expect(Tag::kInt) && varint(stored) && (value = from_zigzag(stored), true);
  }
  bool number(double& value) { return expect(Tag::kFloat) && get(value); }
  bool text(std::string_view& value) { return expect(Tag::kString) && sized(value); }
  bool bytes(std::span<const std::byte>& value) { return expect(Tag::kBytes) && sized(value); }
  /// Takes any number of rows of `row_bytes`, whose sizes are those of `shape` after the first. `data` is not
  /// yet checked: pass it to `copy`.
  template <std::size_t N>
  [[gnu::always_inline]] bool numbers(DType dtype, const std::array<std::int64_t, N>& shape,
                                      std::size_t row_bytes, std::span<const std::byte>& data) {
    bool has_set = false;
    std::uint16_t type = 0;
    std::uint64_t rows = 0;
    if (dtype.id() == DType::kOpaque || N > kMostDimensions || row_bytes > kLargestData ||
        !expect(Tag::kTensor) || !(expect(0) || attributes(has_set)) || !get(type) ||
        type != (dtype.id() | N << 8) || !varint(rows) || rows > kLargestData) {
      return false;
    }
    for (std::size_t i = 1; i < N; ++i) {
      if (std::uint64_t size = 0; !varint(size) || size != static_cast<std::uint64_t>(shape[i])) return false;
    }
    return stored(rows * row_bytes, data);
  }
  /// Copies and checks the last `data`, which is not empty. If this fails, `to` has damaged bytes.
  bool copy(std::span<const std::byte> data, void* to) const;
  bool tensor(Tensor& value);
  bool tree(Value& value);

  [[gnu::always_inline]] bool begin(Container& container, Tag tag) {
    std::uint64_t count = 0;
    // Each child takes a byte at least.
    if (!expect(tag) || !get(container.end) || ++depth_ > kDeepest ||
        (tag != Tag::kRecord && (!varint(count) || count > left()))) {
      return false;
    }
    container.count = static_cast<std::uint32_t>(count);
    if (count <= kLargestWithoutTable) return true;
    container.table = position();
    return table(tag, count);
  }
  /// One of these two comes before each child.
  [[gnu::always_inline]] bool key(const Container& map, std::string_view name) {
    if (map.table != 0 && !is_in_table(map, name, position())) return false;
    std::uint64_t first = 2 * name.size();
    std::span<const std::byte> found;
    if (!(first < 0x80 ? expect(first) : varint(first) && first == 2 * name.size()) ||
        !take(name.size(), found))
      return false;
    return has_letters<std::uint64_t, std::uint32_t, std::uint8_t>(found.data(), name);
  }
  bool item(Container& list) {
    const std::uint32_t here = position();
    return list.table == 0 || std::memcmp(index_ + list.table + 4 * list.done++, &here, sizeof here) == 0;
  }
  bool end(const Container& container) { return --depth_, position() == container.end; }

  /// After the root.
  [[nodiscard]] bool finish() const { return at_ == end_; }

 private:
  [[nodiscard]] std::uint32_t position() const { return static_cast<std::uint32_t>(at_ - index_); }
  [[nodiscard]] std::size_t left() const { return static_cast<std::size_t>(end_ - at_); }
  [[gnu::always_inline]] bool expect(auto byte) { return is_at(static_cast<Tag>(byte)) && (++at_, true); }
  template <class T>
  [[gnu::always_inline]] bool get(T& value) {
    if (left() < sizeof value) return false;
    std::memcpy(&value, at_, sizeof value);
    at_ += sizeof value;
    return true;
  }
  [[gnu::always_inline]] bool varint(std::uint64_t& value) {
    std::uint8_t byte = 0;
    if (!get(byte)) return false;
    value = byte & 0x7fU;
    for (int shift = 7; byte >= 0x80; shift += 7) {
      if (!get(byte) || byte == 0 || (shift == 63 && byte != 1)) return false;
      value |= std::uint64_t{byte & 0x7fU} << shift;
    }
    return true;
  }
  template <class View>
  [[gnu::always_inline]] bool take(std::uint64_t size, View& value) {
    if (size > left()) return false;
    value = View(reinterpret_cast<const typename View::value_type*>(at_), size);
    at_ += size;
    return true;
  }
  bool sized(auto& value) {
    std::uint64_t size = 0;
    return varint(size) && take(size, value);
  }

  /// Not memcmp, which stays a call where the compiler takes a late field to be seldom reached.
  template <class Word, class... Narrower>
  [[gnu::always_inline]] static bool has_letters(const std::byte* found, std::string_view name) {
    std::size_t at = 0;
    for (Word ours = 0, theirs = 0; name.size() - at >= sizeof(Word); at += sizeof(Word)) {
      std::memcpy(&ours, name.data() + at, sizeof(Word));
      std::memcpy(&theirs, found + at, sizeof(Word));
      if (ours != theirs) return false;
    }
    if constexpr (sizeof...(Narrower) != 0)
      return has_letters<Narrower...>(found + at, {name.data() + at, name.size() - at});
    return true;
  }

  /// The rest of a tensor's record.
  [[gnu::always_inline]] bool stored(std::uint64_t size, std::span<const std::byte>& data) {
    data = {};
    if (size == 0) return true;
    std::uint64_t offset = 0;
    if (!expect(0) || !varint(offset) || !get(crc_) || offset < data_end_ || offset > data_.size() ||
        size > data_.size() - offset) {
      return false;
    }
    data_end_ = offset + size;
    data = data_.subspan(offset, size);
    return true;
  }

  bool attributes(bool& has_set);
  bool table(Tag tag, std::size_t count);
  [[nodiscard]] bool is_in_table(Container map, std::string_view key_bytes, std::uint32_t at) const;
  bool list(Tag tag, List& items);
  bool map(Map& entries);

  const ReadOptions& options_;
  const std::shared_ptr<const void>* owner_;
  bool writable_;
  Framework framework_ = Framework::kNone;
  bool requires_grad_ = false;
  const std::byte* index_ = nullptr;
  const std::byte* at_ = nullptr;
  const std::byte* end_ = nullptr;
  std::span<const std::byte> data_;
  std::uint64_t data_end_ = 0;
  std::uint32_t crc_ = 0;
  std::uint32_t depth_ = 0;
  std::uint32_t set_at_ = 0;
};

}  // namespace keg::direct
#pragma GCC visibility pop
