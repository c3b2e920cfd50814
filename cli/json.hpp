#pragma once

#include <memory>
#include <string_view>

#include "tensorkeg/value.hpp"

namespace keg::cli {

/// Streams one JSON document, in ASCII and on one line, to standard output.
///
/// What JSON lacks becomes a string: "NaN", "Infinity" and "-Infinity", bytes in hexadecimal, and text that
/// is not UTF-8 as `printable` gives it. Records are looked through, and a tensor gives its dtype and shape.
class Json {
 public:
  Json();
  ~Json();

  Json& begin_object();
  Json& end_object();
  Json& begin_array();
  Json& end_array();
  Json& key(std::string_view name);
  Json& value(const Value& value);

  Json& field(std::string_view name, const Value& content) { return key(name).value(content); }
  /// The fields "name" and "path".
  Json& name_and_path(std::string_view name, const Path& path);
  /// The fields "dtype" and "shape".
  Json& dtype_and_shape(const Tensor& tensor);

  /// Ends the line, and writes what is still buffered.
  void finish();

 private:
  void string(std::string_view text);
  void map(const Map& entries);

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg::cli
