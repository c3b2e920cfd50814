#include "destination.hpp"

#include "arrays.hpp"
#include "cuda.hpp"
#include "errors.hpp"

namespace keg::python {
namespace {

constinit Imported unusual_array("tensorkeg._arrays", "numpy_array_over");
constinit Imported to_jax("tensorkeg._arrays", "to_jax");
constinit Imported to_torch_device("tensorkeg._arrays", "to_torch_device");

nb::object numpy_array(const Tensor& tensor, bool may_copy) {
  if (nb::object array = numpy::array_of(tensor, may_copy); array.is_valid()) return array;
  return call_helper(unusual_array, numpy::bytes_of(tensor), tensor);
}

}  // namespace

nb::object load_arrays(const Input& input, ReadOptions options, ArrayOptions target) {
  const cuda::Arrays on_device(options, target);
  return to_python(without_gil([&] { return load(input, options); }), target);
}

nb::object read_arrays(Value tree, ReadOptions options, ArrayOptions target) {
  const cuda::Arrays on_device(options, target);
  return to_python(without_gil([&] { return read(std::move(tree), options); }), target);
}

Framework framework_for(const Tensor& tensor, const ArrayOptions& target) {
  if (target.framework != Framework::kNone) return target.framework;
  if (tensor.attributes().framework != Framework::kNone) return tensor.attributes().framework;
  return target.device.is_none() ? target.otherwise : Framework::kTorch;
}

nb::object make_array(const Tensor& tensor, Framework framework, const ArrayOptions& target) {
  const cuda::Arrays* arrays = target.on_device;
  if (nb::object array = arrays != nullptr ? arrays->find(tensor, framework) : nb::object()) return array;
  if (tensor.device().type != Device::kCpu) {
    // A NumPy array or scalar, which was tied to a torch tensor or taken for one.
    return make_array(cuda::to_host(tensor), framework, target);
  }
  // Arrays are always dense and writable, since torch has no read-only tensors. None views the bytes of a
  // torch tensor, which torch may move.
  if (!tensor.is_dense() || (!tensor.is_writable() && tensor.byte_size() != 0) ||
      (arrays != nullptr && arrays->was_given(tensor))) {
    return make_array(without_gil([&] { return tensor.clone(); }), framework, target);
  }
  if (framework == Framework::kJax) return call_helper(to_jax, numpy_array(tensor, false), target.device);
  if (framework != Framework::kTorch) return numpy_array(tensor, true);
  nb::object array = torch::array_of(tensor);
  return target.device.is_none() ? array : call_helper(to_torch_device, array, target.device);
}

nb::object make_scalar(const Tensor& tensor) {
  if (tensor.is_lazy()) return make_scalar(without_gil([&] { return read(tensor); }).as_tensor());
  return make_array(tensor, Framework::kNumpy, {})[nb::tuple()];
}

}  // namespace keg::python
