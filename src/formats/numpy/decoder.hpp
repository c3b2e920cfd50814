#pragma once

#include <unordered_map>

#include "formats/numpy/descr.hpp"
#include "formats/pickle/decoder.hpp"

namespace keg::formats::numpy {

/// Decodes pickles that may hold NumPy's arrays, scalars and dtypes.
class Decoder : public pickle::Decoder {
 public:
  /// `checked`: whether a checksum covered the pickle, and so the arrays inside it.
  Decoder(const io::Reader& file, const Limits& limits, bool checked)
      : pickle::Decoder(file, limits), checked_(checked) {}

 protected:
  std::optional<Value> known(std::string_view type, const pickle::Object& object) override;

 private:
  std::optional<Value> descr(pickle::Item dtype, int depth = 0);
  std::optional<Value> fields(pickle::Item state, int depth);
  const std::optional<Element>& element(pickle::Item dtype);
  std::optional<Tensor> array(const pickle::Object& object, pickle::Item dtype, std::optional<Shape> shape,
                              pickle::Item data, bool fortran_order);
  std::optional<Value> from_buffer(const pickle::Object& object);
  std::optional<Value> object_array(pickle::Item state);

  bool checked_;
  std::unordered_map<const pickle::Object*, std::optional<Element>> elements_;
  /// So that an array under two names is one tensor.
  std::unordered_map<const pickle::Object*, Tensor> arrays_;
};

}  // namespace keg::formats::numpy
