#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/cursor.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/tensor.hpp"

namespace keg::formats::pickle {

struct Object;

/// One value of a pickle. Whatever it points to belongs to a Graph.
struct Item {
  enum Kind : std::uint8_t {
    kNone,
    kBool,  // `number`
    kInt,
    kFloat,   // `real`
    kBigInt,  // `string`
    kText,
    kOldText,  ///< Python 2's str, which may be text or bytes.
    kBytes,
    kByteArray,
    kGlobal,  ///< The dotted name of a class or function.
    kList,    // `list`
    kTuple,
    kSet,
    kFrozenSet,
    kDict,        ///< Keys and values in turn.
    kObject,      // `object`
    kPersistent,  ///< Something outside the pickle. Its id is `object->args`.
  };

  Kind kind = kNone;
  union {
    std::int64_t number = 0;
    double real;
    const std::string* string;
    std::vector<Item>* list;
    Object* object;
  };

  [[nodiscard]] bool is_text() const { return kind == kText || kind == kOldText; }
  [[nodiscard]] bool is_true() const { return (kind == kBool || kind == kInt) && number != 0; }

  // For matching a pattern: each gives nothing, rather than failing, for an item of another kind.

  [[nodiscard]] std::string_view text() const { return is_text() ? *string : std::string_view(); }
  [[nodiscard]] std::string_view global() const { return kind == kGlobal ? *string : std::string_view(); }
  /// The items of a list or tuple.
  [[nodiscard]] std::span<const Item> items() const {
    return kind == kList || kind == kTuple ? *list : std::span<const Item>();
  }
  [[nodiscard]] Item operator[](std::size_t i) const { return i < items().size() ? items()[i] : Item(); }
  /// The value at a text key of a dict.
  [[nodiscard]] Item find(std::string_view key) const;
  /// The arguments, if this is a call of `function`.
  [[nodiscard]] Item arguments_of(std::string_view function) const;
  /// A list or tuple of at most 64 integers, none negative.
  [[nodiscard]] std::optional<Shape> shape() const;
};

/// A call that the pickle asks for, and what it then does to the result. The call is never made.
struct Object {
  Item callable{};
  Item args{};
  Item keywords{};
  Item state{};
  std::vector<Item> appended{};
  std::vector<Item> pairs{};  ///< Keys and values in turn.
};

/// A pickle as inert data: nothing is imported or run. Items may be shared, and may form cycles.
class Graph {
 public:
  /// Reads one pickle, leaving `cursor`, which is in `reader`, after it.
  /// Throws kCorrupt, kTruncated, kUnsupported or kLimit.
  Graph(const io::Reader& reader, io::Cursor& cursor, const Limits& limits);
  /// Reads a pickle that was taken from the file called `name`.
  static Graph of_bytes(const std::string& name, std::span<const std::byte> bytes, const Limits& limits);
  Graph(Graph&&) noexcept = default;

  [[nodiscard]] Item root() const { return root_; }
  [[nodiscard]] std::uint64_t opcodes() const { return opcodes_; }
  [[nodiscard]] const std::vector<Item>& persistent_ids() const { return persistent_ids_; }

 private:
  class Machine;

  Item root_;
  std::uint64_t opcodes_ = 0;
  std::vector<Item> persistent_ids_;
  std::deque<std::string> strings_;
  std::deque<std::vector<Item>> lists_;
  std::deque<Object> objects_;
};

}  // namespace keg::formats::pickle
