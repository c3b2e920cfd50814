#pragma once

#include <memory>
#include <optional>

#include "engine/blob.hpp"
#include "tensorkeg/value.hpp"

// A descr is how NumPy writes a dtype down: a string such as "<f4", or a list of fields.
namespace keg::formats::numpy {

struct Element {
  DType dtype;
  bool big_endian = false;
  /// An opaque dtype has the descr as its spelling.
  std::shared_ptr<const Attributes> attributes{};
};

/// Empty if it is no descr, or its elements hold pointers or take no bytes.
std::optional<Element> element_of(const Value& descr);

/// Empty if NumPy has no such dtype, even with ml_dtypes.
std::optional<Value> descr_of(const Tensor& tensor);

/// Empty unless it is a tuple of sizes.
std::optional<Shape> shape_of(const Value& value);
Value shape_tuple(const Shape& shape);

/// An array that fills `blob`. Throws kCorrupt if the sizes differ.
Tensor lazy_array(std::shared_ptr<engine::Blob> blob, const Element& element, Shape shape,
                  bool fortran_order);

}  // namespace keg::formats::numpy
