#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/options.hpp"

// For formats that hold less than a tree.
namespace keg::formats {

/// Throws kUnsupported, saying that `format` cannot hold `what` and naming the option that drops it. If that
/// option is set it returns, and the caller leaves the thing out.
void refuse_or_drop(const WriteOptions& options, std::string_view format, std::string_view what);

/// Whether leaving out a record's extra data is a loss to refuse. A state dict's `_metadata` is torch's own
/// bookkeeping, and so may be the attributes of a tensor in memory. Those of a file's tensor were saved on
/// purpose.
bool would_miss_extra(const Record& record);

struct Named {
  std::string name;
  Tensor tensor;
};

struct FlatRules {
  std::string_view format;
  /// Returns "" for a tensor that the format can hold, and otherwise what it cannot: "the dtype c32".
  std::function<std::string(const Named&)> objection{};
  bool keeps_tensor_metadata = false;
};

/// The tree's tensors in order, under their joined paths. A bare tensor gets the name "". Other values, names
/// that collide and tensors that the rules object to go through `refuse_or_drop`.
std::vector<Named> flatten(const Value& tree, const WriteOptions& options, const FlatRules& rules);

/// For a format with no place for the `metadata` option.
void refuse_metadata(const WriteOptions& options, std::string_view format);

/// For a format that holds one tensor, with no name and no metadata.
Tensor only_tensor(const Value& tree, const WriteOptions& options, const FlatRules& rules);

}  // namespace keg::formats
