#pragma once

#include <memory>
#include <string>

#include "io/target.hpp"
#include "sets/file.hpp"
#include "tensorkeg/options.hpp"

// From the public Input and Output to the layers below.
namespace keg {

struct Input::Impl {
  static const std::string& name(const Input& input) { return input.name_; }
  [[gnu::visibility("hidden")]] static sets::File open(const Input& input);
};

struct Output::Impl {
  static const std::string& name(const Output& output) { return output.name_; }
  /// Null if it is a buffer, a descriptor, a stream or a Sink.
  static const Location* location(const Output& output) { return std::get_if<Location>(&output.to_); }
  /// `tree` is what will be saved, if that is known. A local file is no wider open than `origins`, or than
  /// the files that the tree's lazy tensors read from.
  [[gnu::visibility("hidden")]] static std::unique_ptr<io::Target> open(
      const Output& output, const WriteOptions& options, const Value* tree = nullptr,
      std::vector<io::Audience> origins = {});
};

namespace archive {

/// The options for the engine. If a budget is set, an upload takes two thirds of it.
WriteOptions for_engine(const Output& output, WriteOptions options);
/// Adds who may use each file that the tree's lazy tensors read from.
void add_audiences(const Value& tree, std::vector<io::Audience>& audiences);
/// The same as `open(input, options).tree()`, without a copy of the tree.
Value lazy_tree(const Input& input, const ReadOptions& options);
/// `load`, of a file that is open.
Value load_file(const sets::File& file, const ReadOptions& options);

}  // namespace archive
}  // namespace keg
