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

struct Output::Impl {
  static const std::string& name(const Output& output) { return output.name_; }
  static bool is_path(const Output& output) { return output.to_.index() == 0; }
  /// Refuses a path that holds the base. `tree` is what will be saved, if that is known.
  static std::unique_ptr<io::Target> open(const Output& output, const WriteOptions& options,
                                          const Value* tree = nullptr);
};

}  // namespace keg
