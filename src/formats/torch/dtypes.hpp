#pragma once

#include <span>
#include <string_view>

#include "tensorkeg/tensor.hpp"

namespace keg::formats::torch {

/// One of torch's dtypes.
struct ScalarType {
  std::string_view name;     ///< After "torch.".
  std::string_view storage;  ///< Its name in C++. With "Storage" after it, the class of its storages.
  DType::Id id;              ///< For a quantised type, the integer that it is stored as.
  std::uint32_t bytes;
  enum Kind {
    kTyped,    ///< Python has that storage class.
    kUntyped,  ///< Python saves an untyped storage, and the dtype beside it.
    kQuantised,
  } kind;

  /// torch's element of f4 is a pair of ours.
  [[nodiscard]] DType dtype() const { return id == DType::kOpaque ? DType::opaque(bytes) : id; }
};

/// Each gives null if there is none.
const ScalarType* type_named(std::string_view name);
/// By the dotted name of a dtype, such as "torch.float32".
const ScalarType* type_of_global(std::string_view name);
/// By the dotted name of a class that ends in `suffix`, such as "torch.cuda.FloatStorage".
const ScalarType* type_of_class(std::string_view name, std::string_view suffix);
/// Never a quantised type. An opaque tensor must have the type's dotted name as its spelling.
const ScalarType* type_of(const Tensor& tensor);

/// The names of the parts of a sparse tensor, in torch's order. None for an unknown layout.
std::span<const std::string_view> sparse_parts(std::string_view layout);

}  // namespace keg::formats::torch
