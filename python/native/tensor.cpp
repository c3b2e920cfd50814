#include <algorithm>

#include "arrays.hpp"
#include "convert.hpp"
#include "module.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/cast.hpp"
#include "tensorkeg/elements.hpp"

namespace keg::python {
namespace {

DType to_dtype(nb::handle name) { return DType::from_name(to_text(name)).value(); }

// A dense array's bytes under a dtype that NumPy lacks.
Tensor over_bytes(nb::handle array, nb::handle dtype, nb::handle shape, nb::handle spelling) {
  const Tensor bytes = to_value(array).as_tensor();
  const auto owner = std::make_shared<const Tensor>(bytes);
  const Tensor tensor = bytes.is_writable()
                            ? Tensor::share(owner, bytes.data(), to_dtype(dtype), to_sizes(shape))
                            : Tensor::share(owner, bytes.bytes().data(), to_dtype(dtype), to_sizes(shape));
  if (tensor.byte_size() != bytes.bytes().size()) {
    throw Error(Code::kInvalidArgument, "the array's bytes do not fit the dtype and shape");
  }
  return tensor.with_attributes({.framework = Framework::kNumpy, .dtype_spelling = to_text(spelling)});
}

Tensor with_framework(nb::handle array, nb::handle framework) {
  const Tensor tensor = to_value(array).as_tensor();
  Attributes attributes = tensor.attributes();
  attributes.framework = to_framework(framework);
  return tensor.with_attributes(std::move(attributes));
}

Tensor copy_of(nb::handle array, std::uintptr_t address, std::int64_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is compared, and never followed
  const auto* original = reinterpret_cast<const void*>(address);
  Tensor copy = to_value(array).as_tensor();
  return address == 0 ? copy : copy.as_copy_of(Tensor::share(nullptr, original, DType::kU8, {size}));
}

Slice to_slice(nb::handle given) {
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(given.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  return {start, stop, step};
}

SubscriptPart to_subscript_part(nb::handle given) {
  if (given.is_none()) return NewAxis{};
  if (given.is(Py_Ellipsis)) return Ellipsis{};
  if (PySlice_Check(given.ptr())) return to_slice(given);
  const std::int64_t index = PyNumber_AsSsize_t(given.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

Tensor subscript(const Tensor& tensor, nb::handle given) {
  std::vector<SubscriptPart> parts;
  for (const nb::handle part : given) parts.push_back(to_subscript_part(part));
  Picked picked;
  try {
    picked = pick(tensor.shape(), parts);
  } catch (const Error& error) {
    throw nb::index_error(error.what());
  }
  std::vector<Slice> slices(picked.axes.size());
  std::ranges::transform(picked.axes, slices.begin(), &Axis::slice);
  return tensor.slice(slices).reshape(picked.shape);
}

// Both are dense arrays of bytes, and `packed` has room for exactly these elements.
void pack(unsigned bits, nb::handle patterns, nb::handle packed) {
  const Tensor from = to_value(patterns).as_tensor();
  const Tensor to = to_value(packed).as_tensor();
  without_gil([&] { pack_patterns(bits, from.bytes(), to.data()); });
}

void unpack(unsigned bits, nb::handle packed, nb::handle patterns) {
  const Tensor from = to_value(packed).as_tensor();
  const Tensor to = to_value(patterns).as_tensor();
  without_gil([&, out = to.data()] {
    for_each_pattern(bits, from.data(), 0, to.byte_size(),
                     [out](std::size_t i, unsigned pattern) { out[i] = static_cast<std::byte>(pattern); });
  });
}

nb::object shape_of(const Tensor& tensor) {
  return to_python(Value::tuple(List(tensor.shape().begin(), tensor.shape().end())));
}

nb::dict metadata_of(const Tensor& tensor) {
  nb::dict metadata;
  for (const auto& [key, text] : tensor.attributes().metadata) metadata[from_text(key)] = from_text(text);
  return metadata;
}

}  // namespace

Shape to_sizes(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<std::int64_t>(size));
  return shape;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("over_bytes", over_bytes)
      .def_static("with_framework", with_framework)
      .def_static("copy_of", copy_of)
      .def_prop_ro("dtype", [](const Tensor& self) { return from_text(self.dtype().name()); })
      .def_prop_ro("spelling", [](const Tensor& self) { return from_text(self.attributes().dtype_spelling); })
      .def_prop_ro("saved_on",
                   [](const Tensor& self) { return from_text(to_string(self.attributes().saved_on)); })
      .def_prop_ro("framework", [](const Tensor& self) { return name_of(self.attributes().framework); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("nbytes", &Tensor::byte_size)
      .def_prop_ro("stored_bytes", [](const Tensor& self) { return storage_of(self).stored_bytes; })
      .def_prop_ro("metadata", metadata_of)
      .def("cast", [](const Tensor& self,
                      nb::handle name) { return cast(self, DType::from_name(to_text(name)).value()); })
      .def("subscript", subscript);
  module.def("pack", pack);
  module.def("unpack", unpack);

  module.def("block_of", [](nb::handle name) -> nb::object {
    const std::optional<DType> dtype = DType::from_name(to_text(name));
    if (!dtype) return nb::none();
    return nb::make_tuple(dtype->block_elements(), dtype->block_bytes());
  });
}

}  // namespace keg::python
