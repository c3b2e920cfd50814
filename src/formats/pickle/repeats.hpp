#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/pickle/graph.hpp"

namespace keg::formats::pickle {

/// How much of a tree an item becomes.
struct Size {
  std::uint64_t values = 1;
  std::uint64_t bytes = 0;

  [[nodiscard]] bool is_large() const { return values > 64 || bytes > 1024; }
};

/// What is the same for all uses of one string, container or object.
const void* address(Item item);

/// Whether it is an instance of a program's own class, as opposed to plain data.
bool is_instance(Item item);

/// Decides what becomes of an item that a pickle refers to again, as a decoder walks its graph.
///
/// Plain data is copied, since its readers expect the values. Instances refer to each other freely, so copies
/// of what they hold would multiply: there, and within a cycle, all that is large appears once. Only the
/// submodules of a torch module are copied there too, as its state_dict() copies them.
class Repeats {
 public:
  /// The record that stands for an item, and the path of the item itself.
  struct Mention {
    std::string_view type;
    std::string_view path;
  };

  /// Lets copies of submodules grow the tree in step with a pickle of this many opcodes.
  void allow_for(std::uint64_t opcodes) { most_values_ += 16 * opcodes; }

  /// Either returns what stands for the item, or steps into it. `key` is its key in the item that was last
  /// stepped into, if it has one there. `total` is the size of all that has been decoded.
  std::optional<Mention> enter(Item item, std::string_view key, std::string_view path, Size total);
  /// Steps out. Returns the bytes that it took to remember the item.
  std::size_t leave(std::string_view path, Size total, bool is_tensor);

  [[nodiscard]] std::size_t depth() const { return steps_.size(); }

 private:
  enum class Role { kOther, kState, kRegistry, kSubmodules, kSubmodule };
  struct Step {
    Item item;
    Role role;
    bool is_held;  ///< Whether it or a step above it is an instance.
    /// The highest step that reaches it through submodules alone.
    std::size_t top_module;
    std::size_t path_length;
    Size total_before;
    /// Whether its submodules form a circle, so that copies of them would have no end.
    bool has_circle = false;
    /// The highest step that anything in it refers back to.
    std::size_t reach = SIZE_MAX;
  };
  struct First {
    std::string path;
    bool has_circle;
    bool is_in_cycle;  ///< One of plain data.
  };
  [[nodiscard]] Role role_of(Item item, std::string_view key) const;

  std::vector<Step> steps_;
  std::unordered_map<const void*, First> large_;
  std::uint64_t most_values_ = 1 << 16;
};

}  // namespace keg::formats::pickle
