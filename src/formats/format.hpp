#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "io/reader.hpp"
#include "io/target.hpp"
#include "tensorkeg/options.hpp"

namespace keg::formats {

/// What a header says: a tree, whose tensors are lazy. Any number of threads may use the const members.
class Index {
 public:
  explicit Index(Value tree = {}, Value metadata = {})
      : tree_(std::move(tree)), metadata_(std::move(metadata)) {}
  virtual ~Index() = default;

  [[nodiscard]] const Value& metadata() const { return metadata_; }
  [[nodiscard]] virtual const Value& tree() const { return tree_; }
  [[nodiscard]] virtual std::optional<Value> find(const Path& path) const {
    const Value* found = tree().find(path);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  /// Checks whatever is no tensor's data and was not checked on opening.
  virtual void verify_framing() const {}

  /// Before any use of the tree: sets a delta's base, or says why the one that it names cannot be had.
  virtual void use_base(Value /*base*/, const std::string& /*problem*/) {}  // NOLINT(*-value-param)
  /// Takes out an entry that the library keeps for itself.
  Value take_metadata(std::string_view key) {
    Value taken = std::move(metadata_[key]);
    metadata_.as_map().erase(key);
    if (metadata_.as_map().empty()) metadata_ = {};
    return taken;
  }

  /// Whether checksums cover all of it, so that no type, name or plain value can change or go unnoticed.
  bool has_checksum = false;
  /// What the file holds that the tree does not, such as "its TorchScript code". Empty if there is nothing.
  std::string unread{};

  /// The last use of an Index.
  [[nodiscard]] Value take_tree() {
    static_cast<void>(tree());
    return std::move(tree_);
  }

 protected:
  mutable Value tree_;
  Value metadata_;
};

/// Opens the output. A format calls it once it has refused all that it is going to refuse. An Error thrown
/// before that call gets the output's name put in front.
using OpenTarget = std::function<io::Target&()>;

/// How many of an input's first bytes `recognise` is given, if there are that many.
inline constexpr std::size_t kHeadBytes = 512;

struct Format {
  std::string_view name;
  /// In lower case, with the dot. They choose the format to write, and never the one to read.
  std::array<std::string_view, 4> extensions;
  /// Whether the input starts as this format does, even if it is damaged or cut off further on.
  bool (*recognise)(const io::Reader& reader, std::string_view head);
  std::unique_ptr<Index> (*open)(const io::ReaderPtr& reader, const ReadOptions& options);
  /// The tree is within the limits on depth and entries, and the metadata is null or a map with string keys.
  void (*write)(const Value& tree, const WriteOptions& options, const OpenTarget& target);
  /// Whether `write` heeds these options. If not, they are refused for it.
  bool compresses = false;
  bool makes_deltas = false;
};

/// Every format, in the order in which they are tried.
std::span<const Format* const> all();

/// Throws kInvalidArgument, with the names that there are.
const Format& named(std::string_view name);
/// Null if the file name's extension is no format's.
const Format* by_extension(std::string_view name);

}  // namespace keg::formats
