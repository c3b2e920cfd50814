#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorkeg/path.hpp"
#include "tensorkeg/tensor.hpp"

#pragma GCC visibility push(default)
namespace keg {

class Value;
struct Entry;
struct Record;

using Bytes = std::vector<std::byte>;
using List = std::vector<Value>;

/// Keys and values in the order of insertion. Lookup takes constant time, and a reference to a value stays
/// valid until that entry is erased.
class Map {
  using Entries = std::vector<std::unique_ptr<Entry>>;

  template <class E>
  struct Iterator {
    using value_type = Entry;
    using difference_type = std::ptrdiff_t;
    Entries::const_iterator at;
    E& operator*() const { return **at; }
    E* operator->() const { return at->get(); }
    Iterator& operator++() { return ++at, *this; }
    Iterator operator++(int) { return {at++}; }
    bool operator==(const Iterator&) const = default;
  };

 public:
  Map() noexcept;
  Map(std::initializer_list<Entry> entries);
  Map(const Map& other);
  Map(Map&& other) noexcept;
  Map& operator=(Map other) noexcept;
  ~Map();

  /// The value at `key`, which is added as null if it is missing.
  Value& operator[](Key key) &;
  [[nodiscard]] Value operator[](Key key) &&;
  /// Adds an entry. Returns false, and changes nothing, if the key is there already.
  bool insert(Key key, Value value);
  /// Removes an entry, in time linear in the size. Returns whether it was there.
  bool erase(const Key& key);
  /// Null if the key is missing.
  [[nodiscard]] Value* find(const Key& key);
  [[nodiscard]] const Value* find(const Key& key) const;

  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] Iterator<Entry> begin() noexcept { return {entries_.begin()}; }
  [[nodiscard]] Iterator<Entry> end() noexcept { return {entries_.end()}; }
  [[nodiscard]] Iterator<const Entry> begin() const noexcept { return {entries_.begin()}; }
  [[nodiscard]] Iterator<const Entry> end() const noexcept { return {entries_.end()}; }

 private:
  std::pair<Value*, bool> find_or_add(Key key);
  [[nodiscard]] Entry* lookup(const Key& key, std::uint32_t hash) const;
  void place(std::uint64_t slot);
  void reindex();

  Entries entries_;
  std::vector<std::uint64_t> slots_;
};

/// A tree of plain data and tensors. Copying a Value copies the tree, and shares the tensors' bytes.
///
/// Threads: like a standard container.
/// Throws:  Error, with kMismatch if it is used as another kind, and kNotFound for a missing key.
class Value {
 public:
  enum class Kind { kNull, kBool, kInt, kFloat, kString, kBytes, kTensor, kList, kTuple, kMap, kRecord };

  Value() noexcept;
  Value(std::nullptr_t) noexcept;
  template <std::integral T>
  Value(T number) : Value() {
    if constexpr (std::same_as<T, bool>) {
      set_bool(number);
    } else {
      set_int(static_cast<std::uint64_t>(number), std::is_signed_v<T>);
      static_assert(sizeof(T) <= 8, "use Value::big_int");
    }
  }
  Value(double number) noexcept;
  Value(std::string text) noexcept;
  Value(std::string_view text);
  Value(const char* text);
  Value(Bytes bytes) noexcept;
  Value(Tensor tensor) noexcept;
  Value(List items) noexcept;
  Value(Map entries) noexcept;
  Value(Record record);
  [[nodiscard]] static Value tuple(List items);
  /// An integer of any size, from its little-endian two's complement bytes.
  [[nodiscard]] static Value big_int(Bytes bytes);

  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(Value other) noexcept;
  ~Value();

  [[nodiscard]] Kind kind() const noexcept;
  [[nodiscard]] bool is_null() const noexcept { return kind() == Kind::kNull; }
  [[nodiscard]] bool is_tensor() const noexcept { return kind() == Kind::kTensor; }
  /// Whether it is an integer that `as_int` cannot return.
  [[nodiscard]] bool is_big_int() const noexcept;

  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] std::int64_t as_int() const;
  /// Any integer, as the fewest little-endian two's complement bytes that hold it (at least one).
  [[nodiscard]] Bytes as_big_int() const;
  [[nodiscard]] double as_float() const;
  [[nodiscard]] const std::string& as_string() const&;
  [[nodiscard]] const Bytes& as_bytes() const&;
  [[nodiscard]] const Tensor& as_tensor() const&;
  /// The items of a list or a tuple.
  [[nodiscard]] const List& as_list() const&;
  [[nodiscard]] List& as_list() &;
  [[nodiscard]] const Map& as_map() const&;
  [[nodiscard]] Map& as_map() &;
  [[nodiscard]] const Record& as_record() const&;
  [[nodiscard]] Record& as_record() &;

  /// A child, for building: null becomes a map, and a missing key of a map is added.
  Value& operator[](Key key) &;
  /// A child that must exist.
  const Value& operator[](const Key& key) const&;
  /// The descendant at `path`, or null if there is none. Records are looked through.
  [[nodiscard]] const Value* find(const Path& path) const;
  /// The descendant at `path`, which must exist.
  [[nodiscard]] const Value& at(const Path& path) const&;

  /// A temporary gives up its contents, so that `for (auto& x : archive.at("v").as_list())` has them for as
  /// long as it runs.
  [[nodiscard]] std::string as_string() &&;
  [[nodiscard]] Bytes as_bytes() &&;
  [[nodiscard]] Tensor as_tensor() &&;
  [[nodiscard]] List as_list() &&;
  [[nodiscard]] Map as_map() &&;
  [[nodiscard]] Record as_record() &&;
  [[nodiscard]] Value operator[](Key key) &&;
  [[nodiscard]] Value at(const Path& path) &&;

  /// The same kinds, keys, order and bits throughout: a NaN equals itself, and -0.0 is not 0.0.
  friend bool operator==(const Value& a, const Value& b);

 private:
  struct BigInt {
    Bytes bytes;
  };
  struct Tuple {
    List items;
  };
  using Data = std::variant<std::monostate, bool, std::int64_t, double, std::string, Bytes, Tensor, List,
                            Tuple, Map, std::unique_ptr<Record>, BigInt>;

  void set_bool(bool value) noexcept;
  void set_int(std::uint64_t bits, bool is_signed);
  template <class T>
  const T& get(Kind wanted) const;

  Data data_;
};

struct Entry {
  const Key key;
  Value value;
};

/// A foreign object as data: the name of its type, and its contents. Nothing is ever run to make one.
struct Record {
  std::string type;
  Value value;
  /// Null, or plain data that the object carries beside its contents, such as a state dict's `_metadata`. No
  /// path leads into it, so it cannot be saved if it holds a tensor.
  Value extra{};
};

/// "null", "bool", "integer", "float", "string", "bytes", "tensor", "list", "tuple", "map" or "record".
[[nodiscard]] std::string_view to_string(Value::Kind kind);

/// Calls `visit`, in order, for each value under `root` that has no children, empty containers included.
void for_each_leaf(const Value& root, const std::function<void(const Path&, const Value&)>& visit);

}  // namespace keg
#pragma GCC visibility pop
