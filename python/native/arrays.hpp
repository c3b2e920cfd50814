#pragma once

#include <optional>

#include "storages.hpp"
#include "support.hpp"
#include "tensorkeg/tensor.hpp"

// The direct ways between tensors and NumPy's and torch's arrays. Each declines what it cannot do, and
// _arrays.py takes over.
namespace keg::python {

/// A new array up to this size gets memory of its own, since a copy costs less than sharing.
inline constexpr std::uint64_t kLargestCopied = 16 << 10;

/// Keeps the arrays of one conversion alive together.
class Keeper {
 public:
  /// An owner for tensors that view `object`.
  const SharedObject& keep(nb::handle object) {
    if (!list_) list_ = share(nb::list());
    if (PyList_Append(list_.get(), object.ptr()) != 0) throw nb::python_error();
    return list_;
  }

  /// If set, it is told of each torch storage that is viewed.
  Storages* storages = nullptr;

 private:
  SharedObject list_;
};

namespace numpy {

/// A view of a numpy.ndarray, with no attributes. Empty for any other object.
std::optional<Tensor> view(nb::handle object, Keeper& keeper);
/// An array for a dense tensor in CPU memory. Null if NumPy has no plain dtype for it.
nb::object array_of(const Tensor& tensor, bool may_copy);
/// Such a tensor's bytes, as a shared, one-dimensional uint8 array.
nb::object bytes_of(const Tensor& tensor);

}  // namespace numpy

namespace torch {

/// A view of a torch.Tensor, with its attributes. Empty for any other object. It never imports torch.
std::optional<Tensor> view(nb::handle object, Keeper& keeper);
bool is_in_place(const Storages::Seen& seen);

/// Whether anything has been set on a tensor.
bool has_attributes(nb::handle tensor);
/// A torch tensor for a dense tensor in CPU memory. Throws Refusal.
nb::object array_of(const Tensor& tensor);
/// A new torch tensor of that dtype and shape on a torch.device, not initialised. Throws Refusal.
nb::object empty_like(const Tensor& tensor, nb::handle device);

}  // namespace torch

}  // namespace keg::python
