#pragma once

#include <memory>
#include <string>

#include "io/reader.hpp"
#include "io/target.hpp"
#include "tensorkeg/options.hpp"

// From the public Input and Output to the io layer.
namespace keg {

struct Input::Impl {
  static const std::string& name(const Input& input) { return input.name_; }
  static io::ReaderPtr open(const Input& input);
};

namespace archive {
/// Adds who may use each file that the tree's lazy tensors are in.
void add_audiences(const Value& tree, std::vector<io::Audience>& audiences);
/// The same as `open(input, options).tree()`, without a copy of the tree.
Value lazy_tree(const Input& input, const ReadOptions& options);
}  // namespace archive

struct Output::Impl {
  static const std::string& name(const Output& output) { return output.name_; }
  static bool is_path(const Output& output) { return output.to_.index() == 0; }
  /// Refuses a path that holds the base. `tree` is what will be saved, if that is known. A path's file is no
  /// wider open than `origins`, or than the files that the tree's lazy tensors are in.
  static std::unique_ptr<io::Target> open(const Output& output, const WriteOptions& options,
                                          const Value* tree = nullptr,
                                          std::vector<io::Audience> origins = {});
};

}  // namespace keg
