#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/archive.hpp"

// How paths are written for the user, and read back from the command line.
namespace keg::cli {

/// The value inside any records.
const Value& content(const Value& value);

/// Whether it is the record of a torch tensor on the meta device: its dtype, sizes, strides and
/// `requires_grad`.
bool is_meta_tensor(const Value& value);

/// Printable, in double quotes, with quotes and backslashes escaped.
std::string quoted(std::string_view text);

/// A spelling that only this path has: `a.b`, `"a.b"`, `25`, `"25"`, and `.` for the root.
std::string exact_name(const Path& path);

/// A tensor, a scalar, an empty container, or a list that holds only scalars.
struct Item {
  Path path;
  /// The joined path if that is printable and leads nowhere else, and otherwise the exact name.
  std::string name;
  /// With the records around it.
  const Value* value;

  /// Null for any other value.
  [[nodiscard]] const Tensor* tensor() const;
};

/// The items of `tree` at or under `under`, in order. They point into the tree.
std::vector<Item> items_of(const Value& tree, const Path& under = {});

/// Whether the value is one item, and not a container of them.
bool is_item(const Value& value);

/// The path that an exact or a joined name stands for. Throws kInvalidArgument if it could be several.
std::optional<Path> find_path(const Archive& archive, std::string_view name);

/// Throws kNotFound, with similar names if there are some.
[[noreturn]] void fail_to_find(const Archive& archive, std::string_view file, std::string_view name);

}  // namespace keg::cli
