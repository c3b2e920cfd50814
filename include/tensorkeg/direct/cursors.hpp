#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "tensorkeg/options.hpp"
#include "tensorkeg/value.hpp"

/// The short way for small messages, which builds no tree and no lazy tensor. Not for users.
///
/// It gives the same bytes and values as the general code, and reports no errors: a call returns false for
/// whatever is large, rare or wrong, and the caller starts again the general way.
namespace keg::direct {

inline constexpr std::size_t kFront = 64;
inline constexpr std::size_t kLargestIndex = 4096;
inline constexpr std::size_t kMostTensors = 64;
inline constexpr std::size_t kMostDimensions = 8;
inline constexpr std::uint32_t kDeepest = 32;

/// A list, tuple, map or record that a cursor is inside.
struct Container {
  std::uint32_t count = 0;
  std::uint32_t done = 0;
  /// Positions in the index. The table's is 0 if there is none.
  std::uint32_t table = 0;
  std::uint32_t end = 0;
};

/// A key that is one byte of length and its letters. That case is inline, since a field's name is a constant.
constexpr bool is_simple_key(const Container& map, std::string_view name) {
  return map.table == 0 && !name.empty() && name.size() < 64;
}

/// Writes a message, which refers to the numbers that it is given.
class Out {
 public:
  /// Whether these options ask for nothing that needs the general way. Throws if they cancel the call.
  static bool serves(const WriteOptions& options);
  Out() noexcept;

  bool null();
  bool boolean(bool value);
  bool integer(std::int64_t value);
  bool number(double value);
  bool text(std::string_view value);
  bool bytes(std::span<const std::byte> value);
  bool numbers(DType dtype, std::span<const std::int64_t> shape, std::span<const std::byte> data);
  bool tensor(const Tensor& value);
  bool tree(const Value& value);

  bool begin(Container& container, Value::Kind kind, std::size_t count);
  /// One of these comes before each child.
  [[gnu::always_inline]] bool key(Container& map, std::string_view name) {
    const std::size_t at = at_;
    if (!is_simple_key(map, name) || at + name.size() >= kLargestIndex) return any_key(map, name);
    index()[at] = static_cast<std::byte>(2 * name.size());
    std::memcpy(index() + at + 1, name.data(), name.size());
    at_ = static_cast<std::uint32_t>(at + 1 + name.size());
    return true;
  }
  bool item(Container& list);
  bool end(const Container& container);

  /// After the root. The rest are for a message that this has finished.
  bool finish();

  struct Part {
    const std::byte* data;
    std::uint32_t size;
    /// From the end of the header.
    std::uint32_t offset;
    std::uint32_t checksum_at;
    /// Null for plain numbers.
    const Tensor* tensor;
  };
  [[nodiscard]] std::span<const std::byte> header() const { return {header_.data(), header_size_}; }
  [[nodiscard]] std::span<const Part> parts() const { return {parts_.data(), part_count_}; }
  [[nodiscard]] std::size_t size() const { return header_size_ + data_size_; }
  /// Replaces its contents, and keeps its memory.
  void copy_to(Bytes& message) const;

 private:
  std::byte* index() { return header_.data() + kFront; }
  bool any_key(Container& map, std::string_view name);
  bool has_room(std::size_t size) const;
  template <class T>
  void fixed(T value);
  void varint(std::uint64_t value);
  bool sized(std::uint64_t lead, std::span<const std::byte> value);
  bool attributes(const Attributes* set);
  bool record(DType dtype, std::span<const std::int64_t> shape, std::span<const std::byte> data,
              const Tensor* tensor);
  bool key(Container& map, const Key& name);
  bool map(const Map& entries);

  std::uint32_t at_ = 0;
  std::uint32_t depth_ = 0;
  std::uint32_t header_size_ = 0;
  std::uint32_t data_size_ = 0;
  std::uint32_t alignment_ = 1;
  std::uint32_t part_count_ = 0;
  std::uint32_t set_at_ = 0;
  std::array<Part, kMostTensors> parts_;
  // The front, the index, its checksum and padding.
  std::array<std::byte, kFront + kLargestIndex + 4 + 64> header_;
};

/// Reads a message. Each call takes the next value only if it is of that kind.
class In {
 public:
  /// The options must outlive it. With an `owner`, which must too, tensors are views where they can be.
  In(const ReadOptions& options, const std::shared_ptr<const void>* owner, bool writable) noexcept
      : options_(options), owner_(owner), writable_(writable) {}
  /// Checks all but the tensors' bytes. Throws only if the options cancel the call.
  bool open(std::span<const std::byte> message);

  bool null();
  bool boolean(bool& value);
  bool integer(std::int64_t& value);
  bool number(double& value);
  bool text(std::string_view& value);
  bool bytes(std::span<const std::byte>& value);
  /// Sets the first size of `shape`, and expects the others. `data` is checked, and may not be aligned.
  bool numbers(DType dtype, std::span<std::int64_t> shape, std::span<const std::byte>& data);
  bool tensor(Tensor& value);
  bool tree(Value& value);
  [[nodiscard]] bool has_text() const;

  bool begin(Container& container, Value::Kind kind);
  [[gnu::always_inline]] bool key(const Container& map, std::string_view name) {
    if (!is_simple_key(map, name) || at_ + name.size() >= index_.size()) return any_key(map, name);
    const std::byte* const found = &index_[at_];
    at_ += 1 + name.size();
    return *found == static_cast<std::byte>(2 * name.size()) &&
           std::memcmp(found + 1, name.data(), name.size()) == 0;
  }
  bool item(Container& list);
  bool end(const Container& container) { return --depth_, at_ == container.end; }

  /// After the root.
  [[nodiscard]] bool finish() const { return at_ == index_.size(); }

 private:
  struct Found;
  template <class T>
  bool fixed(T& value);
  bool expect(std::uint8_t byte);
  bool varint(std::uint64_t& value);
  bool take(std::uint64_t size, std::span<const std::byte>& value);
  bool attributes(bool& has_set);
  bool record(Found& found);
  bool any_key(const Container& map, std::string_view name);
  bool is_in_table(const Container& map, std::uint64_t entry) const;
  bool list(Value::Kind kind, List& items);
  bool map(Map& entries);

  const ReadOptions& options_;
  const std::shared_ptr<const void>* owner_;
  bool writable_;
  std::span<const std::byte> index_;
  std::span<const std::byte> data_;
  std::size_t at_ = 0;
  std::uint64_t data_end_ = 0;
  std::uint32_t depth_ = 0;
  std::uint32_t set_at_ = 0;
  Framework framework_ = Framework::kNone;
  bool requires_grad_ = false;
};

}  // namespace keg::direct
