#pragma once

#include <optional>
#include <unordered_map>

#include "arrays.hpp"
#include "convert.hpp"
#include "tensorkeg/options.hpp"

// torch's CUDA tensors. Their memory is always torch's, and the library copies on torch's current stream.
namespace keg::python::cuda {

struct Place {
  Device device;
  void* stream;
};

/// For a torch.device. Empty unless the library can reach its memory, and then torch has to do the copying.
std::optional<Place> place_of(nb::handle device);

/// The torch tensors that one call reads into.
class Arrays {
 public:
  /// Makes `options` take from torch the memory of each tensor that `target` wants on a CUDA device, and lets
  /// `target` find those tensors. Neither may be used after this is gone.
  Arrays(ReadOptions& options, ArrayOptions& target);
  Arrays(const Arrays&) = delete;
  Arrays& operator=(const Arrays&) = delete;

  /// Adds the caller's own tensors, for a result in which they stand.
  void add(const Destination& destination);

  [[nodiscard]] bool was_given(const Tensor& tensor) const;

  /// The torch tensor for `tensor`. Null if there is none, or if `framework` wants another kind of array and
  /// the caller did not give this one on a device.
  [[nodiscard]] nb::object find(const Tensor& tensor, Framework framework) const;

 private:
  std::optional<Tensor> allocate(const Tensor& wanted);

  const ArrayOptions& target_;
  nb::object device_;  // null until a torch tensor is wanted, since the option may be meant for JAX
  bool is_reachable_ = false;
  Keeper keeper_;
  std::unordered_map<Tensor, nb::object, Tied, Tied> made_;
  std::unordered_map<Tensor, nb::object, Tied, Tied> given_;
};

/// A dense copy in CPU memory of a tensor on a device.
Tensor to_host(const Tensor& tensor);

}  // namespace keg::python::cuda
