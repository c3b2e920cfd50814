#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/format.hpp"
#include "formats/pickle/pickler.hpp"
#include "formats/torch/dtypes.hpp"
#include "formats/zip/writer.hpp"

namespace keg::formats::torch {

/// A torch zip being put together: the pickle, and a storage for each distinct tensor in it.
class Output {
 public:
  /// `format` is for messages.
  Output(std::string_view format, const WriteOptions& options)
      : pickle(options.limits), format_(format), options_(options) {}

  pickle::Pickler pickle;
  /// Of the value being written, for messages.
  Path path;

  /// Refuses `what`, at `path`, or returns if it may be dropped.
  void refuse(std::string_view what) const;
  /// Whether the tensor can be written. If not, it has been refused.
  [[nodiscard]] bool accepts(const Tensor& tensor) const;
  /// The same for a tensor in records, whose classes and attributes may be lost.
  [[nodiscard]] bool accepts_wrapped(const Value& value) const;

  /// Pickles a tensor's first arguments: the storage, of this type, and the offset, sizes and strides.
  void geometry(const Tensor& tensor, const ScalarType* storage_type);
  /// Pickles the last: whether it requires a gradient, and its hooks.
  void gradient(const Tensor& tensor, bool wanted = true);

  /// Writes the zip. `more` are other entries of its folder.
  void write(std::vector<zip::Member> more, const OpenTarget& target) &&;

 private:
  std::string_view format_;
  const WriteOptions& options_;
  std::vector<Tensor> storages_;
  std::unordered_map<Tensor, std::size_t, Tied, Tied> numbers_;
};

}  // namespace keg::formats::torch
