#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/tree.hpp"
#include "formats/pickle/repeats.hpp"
#include "tensorkeg/value.hpp"

namespace keg::formats::pickle {

/// Turns a pickle's graph into a tree. It knows Python's own types, and makes a record of any other object.
/// A subclass adds the types of a library.
///
/// What the pickle shares is repeated, within the limits, or becomes a record: see `Repeats`.
class Decoder {
 public:
  /// `file` starts each message, and must outlive the decoder.
  Decoder(const io::Reader& file, const Limits& limits)
      : file_(file), limits_(limits), tally_(limits, file.name()) {}
  virtual ~Decoder() = default;

  /// `name` is the path at which the tree will be put. The limits hold for all calls together, and each graph
  /// must outlive the decoder. Throws kCorrupt, kUnsupported or kLimit.
  Value decode(const Graph& graph, std::string name = {});

 protected:
  /// The value of an object whose class or function is called `type`, if that is one that is understood.
  virtual std::optional<Value> known(std::string_view type, const Object& object);
  /// A class or function that is itself the value.
  virtual Value global(std::string_view name);
  virtual Value persistent(Item id);

  /// Decodes an item that lies one level down, at `key` or at the same path.
  Value child(std::string_view key, Item item);
  Value inside(Item item);

  /// A record whose object also has `attributes`, which may be None.
  Value with_attributes(std::string type, Value contents, Item attributes);

  /// Whether the item is a bytes object, however the protocol spells it, and the contents of one that is.
  [[nodiscard]] static bool is_bytes(Item item);
  Bytes bytes(Item item);

  /// Each counts against the limits, and is called before allocating.
  void count_values(std::uint64_t count) { tally_.add_entries(count); }
  void count_bytes(std::uint64_t size);

  /// The joined path of the value that is being decoded.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[noreturn]] void fail(Code code, std::string_view problem) const;

  const io::Reader& file_;
  const Limits limits_;

 private:
  using Sizes = std::unordered_map<const void*, Size>;
  Size least_size(Item item, std::uint64_t depth, Sizes& known);
  Size unshared_size(Item item, std::uint64_t depth, Sizes& known);

  std::string copy(std::string_view text);
  Value visit(Item item, std::string_view key);
  Value contents(Item item);
  List list(std::span<const Item> items);
  Value dict(std::span<const Item> pairs);
  Value ordered_dict(const Object& object);
  Value object(const Object& object);

  TreeLimits tally_;
  std::uint64_t values_ = 0;
  std::uint64_t bytes_ = 0;
  Item unmeasured_root_{};
  std::string path_;
  Repeats repeats_;
};

}  // namespace keg::formats::pickle
