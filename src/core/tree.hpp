#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "tensorkeg/limits.hpp"
#include "tensorkeg/value.hpp"

namespace keg {

/// Calls `visit` for each tensor under `root`, in order.
void for_each_tensor(const Value& root, const std::function<void(const Tensor&)>& visit);
/// The same, for replacing them.
void replace_tensors(Value& root, const std::function<void(Tensor&)>& visit);

/// The value inside any records.
const Value& unwrap(const Value& value);

/// Whether it is a quantised torch tensor: integers, with the scales and zero points that give their meaning.
inline bool is_quantised_record(const Value& value) {
  return value.kind() == Value::Kind::kRecord && value.as_record().type == "torch.quantized";
}

/// A tree's tensors by joined path. A name that two paths give maps to null.
using TensorsByName = std::unordered_map<std::string, const Tensor*>;
TensorsByName tensors_by_name(const Value& root);

/// Counts the values of one file against the limits on depth and entries.
class TreeLimits {
 public:
  /// `file` starts each message, unless it is empty. It must outlive this.
  TreeLimits(const Limits& limits, std::string_view file) : limits_(limits), file_(file) {}

  /// Throws kLimit for one more level than the limit, or `count` more values than it leaves room for. The
  /// root is at depth 0, and a record's contents lie one deeper than it.
  void check_depth(std::uint64_t depth) const;
  void add_entries(std::uint64_t count);

  /// Both checks for a tree in memory. Throws kUnsupported for a tensor where only plain data may be.
  void add_tree(const Value& value, std::uint64_t depth = 0, bool plain = false);

 private:
  Limits limits_;
  std::string_view file_;
  std::uint64_t entries_ = 0;
};

}  // namespace keg
