#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <vector>

namespace keg::python::numpy {
namespace {

struct Row {
  DType dtype;
  PyArray_Descr* descr;
};

constinit Imported name_of_numpy("tensorkeg._dtypes", "plain_name");
constinit Imported numpy_of_name("tensorkeg._dtypes", "plain_dtype");

// The dtypes met so far, one list for each direction. The descriptors are never released.
std::vector<Row> saved_rows;
std::vector<Row> loaded_rows;

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<DType> dtype_of(PyArray_Descr* descr) {
  for (const Row& row : saved_rows) {
    if (row.descr->typeobj == descr->typeobj) return row.dtype;
  }
  const nb::handle object(reinterpret_cast<PyObject*>(descr));
  const nb::object name = invoke(*name_of_numpy, object);
  if (name.is_none()) return {};
  object.inc_ref();
  return saved_rows.emplace_back(Row{DType::from_name(to_text(name)).value(), descr}).dtype;
}

PyArray_Descr* descr_of(DType dtype) {
  const auto row = std::ranges::find(loaded_rows, dtype, &Row::dtype);
  if (row != loaded_rows.end()) return row->descr;
  import_numpy();
  nb::object found = invoke(*numpy_of_name, from_text(dtype.name()));
  if (found.is_none()) return nullptr;
  return loaded_rows.emplace_back(Row{dtype, reinterpret_cast<PyArray_Descr*>(found.release().ptr())}).descr;
}

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

nb::object new_array(PyArray_Descr* descr, const Shape& shape, void* data) {
  static_assert(sizeof(npy_intp) == sizeof(Shape::value_type));
  Py_INCREF(descr);
  return checked(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(shape.size()),
                                      reinterpret_cast<const npy_intp*>(shape.data()), nullptr, data,
                                      data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object shared_array(PyArray_Descr* descr, const Shape& shape, const Tensor& tensor) {
  nb::object array = new_array(descr, shape, tensor.data());
  nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace

std::optional<Tensor> view(nb::handle object, Keeper& keeper) {
  import_numpy();
  if (!PyArray_CheckExact(object.ptr())) return {};
  PyArrayObject* array = as_array(object);
  const std::optional<DType> dtype = dtype_of(PyArray_DESCR(array));
  if (!dtype) return {};

  const int rank = PyArray_NDIM(array);
  MemoryLayout layout{.big_endian = PyArray_ISBYTESWAPPED(array)};
  if (!PyArray_IS_C_CONTIGUOUS(array)) {
    const npy_intp item = PyArray_ITEMSIZE(array);
    for (int i = 0; i < rank; ++i) {
      if (PyArray_STRIDE(array, i) % item != 0) return {};
      layout.strides.push_back(PyArray_STRIDE(array, i) / item);
    }
  }
  Shape shape(PyArray_DIMS(array), PyArray_DIMS(array) + rank);
  const SharedObject& owner = keeper.keep(object);
  void* data = PyArray_DATA(array);
  return PyArray_ISWRITEABLE(array) ? Tensor::share(owner, data, *dtype, std::move(shape), std::move(layout))
                                    : Tensor::share(owner, static_cast<const void*>(data), *dtype,
                                                    std::move(shape), std::move(layout));
}

nb::object array_of(const Tensor& tensor, bool may_copy) {
  PyArray_Descr* descr = descr_of(tensor.dtype());
  if (descr == nullptr) return {};
  if (!may_copy || tensor.byte_size() > kLargestCopied) return shared_array(descr, tensor.shape(), tensor);
  nb::object array = new_array(descr, tensor.shape(), nullptr);
  std::copy_n(tensor.data(), tensor.byte_size(), static_cast<std::byte*>(PyArray_DATA(as_array(array))));
  return array;
}

nb::object bytes_of(const Tensor& tensor) {
  return shared_array(descr_of(DType::kU8), {static_cast<std::int64_t>(tensor.byte_size())}, tensor);
}

}  // namespace keg::python::numpy
