#include <algorithm>
#include <array>
#include <vector>

#include "arrays.hpp"
#include "cuda.hpp"
#include "errors.hpp"

// torch is reached through its Python interface alone, so one build works with each of its releases.
namespace keg::python::torch {
namespace {

struct Row {
  DType dtype;
  std::string spelling;
  nb::handle torch_dtype;
};

nb::handle interned(const char* name) { return checked(PyUnicode_InternFromString(name)).release(); }

constinit Imported import_torch("tensorkeg._arrays", "import_torch");
constinit Imported dtype_rows("tensorkeg._dtypes", "torch_rows");
constinit Imported adopt("tensorkeg._arrays", "torch_tensor_over");

// What is looked up once. It is never released.
struct Torch {
  explicit Torch(nb::handle module)
      : tensor_class(nb::getattr(module, "Tensor").release()),
        empty(nb::getattr(module, "empty").release()),
        cpu(module.attr("device")("cpu").release()) {
    for (const nb::handle row : invoke(*dtype_rows)) {
      rows.push_back(
          {DType::from_name(to_text(row[0])).value(), to_text(row[1]), nb::object(row[2]).release()});
    }
  }

  nb::handle tensor_class, empty, cpu;
  std::vector<Row> rows;
  nb::handle dtype = interned("dtype"), device = interned("device"), shape = interned("shape"),
             is_cpu = interned("is_cpu"), is_neg = interned("is_neg"), is_conj = interned("is_conj"),
             is_contiguous = interned("is_contiguous"), stride = interned("stride"),
             data_ptr = interned("data_ptr"), untyped_storage = interned("untyped_storage"),
             storage_offset = interned("storage_offset"), nbytes = interned("nbytes"),
             requires_grad = interned("requires_grad"), attributes = interned("__dict__");
  nb::handle empty_keywords = nb::make_tuple(dtype, device).release();
};

const Torch* found_torch = nullptr;

const Torch& imported() {
  if (found_torch == nullptr) found_torch = new Torch(call_helper(import_torch));
  return *found_torch;
}

// A torch.Tensor can exist only if its user has imported torch.
const Torch* if_tensor(nb::handle object) {
  if (found_torch == nullptr) {
    if (std::string_view(Py_TYPE(object.ptr())->tp_name) != "Tensor") return nullptr;
    if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch") == nullptr) return nullptr;
  }
  return object.type().is(imported().tensor_class) ? found_torch : nullptr;
}

nb::object get(nb::handle object, nb::handle name) {
  return checked(PyObject_GetAttr(object.ptr(), name.ptr()));
}
nb::object call(nb::handle object, nb::handle name) {
  return checked(surviving_exit([&] { return PyObject_CallMethodNoArgs(object.ptr(), name.ptr()); }));
}
bool is_true(nb::handle object) { return object.is(Py_True); }
std::byte* address(nb::handle number) { return static_cast<std::byte*>(PyLong_AsVoidPtr(number.ptr())); }

Shape to_shape(nb::handle sizes) {
  Shape shape(nb::len(sizes));
  for (std::size_t i = 0; i < shape.size(); ++i) {
    shape[i] = nb::cast<std::int64_t>(nb::handle(PyTuple_GetItem(sizes.ptr(), static_cast<Py_ssize_t>(i))));
  }
  return shape;
}

// FSDP and others shrink a storage under its tensors to free the memory.
void expect_within(const Shape& shape, const Shape& strides, std::int64_t item, std::int64_t room) {
  std::int64_t extent = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    extent = strides.empty() ? extent * shape[i] : extent + (shape[i] - 1) * strides[i];
  }
  if (extent * item > room)
    throw Refusal{"the tensor's storage has been freed or shrunk", Code::kInvalidArgument};
}

std::optional<Tensor> view_plain(const Torch& torch, nb::handle object, Keeper& keeper) {
  const nb::object torch_dtype = get(object, torch.dtype);
  const auto row =
      std::ranges::find_if(torch.rows, [&](const Row& known) { return known.torch_dtype.is(torch_dtype); });
  if (row == torch.rows.end()) return {};
  const bool is_cpu = is_true(get(object, torch.is_cpu));
  const auto place = is_cpu ? std::nullopt : cuda::place_of(get(object, torch.device));
  if (!is_cpu && !place) return {};
  const DType dtype = row->dtype;
  if (is_true(call(object, torch.is_neg))) return {};
  if (dtype.family() == DType::Family::kComplex && is_true(call(object, torch.is_conj))) return {};

  // The storage is what is kept, since assigning to `.data` gives a tensor another one.
  const nb::object storage = call(object, torch.untyped_storage);
  Shape shape = to_shape(get(object, torch.shape));
  MemoryLayout layout{.device = place ? place->device : Device()};
  if (!is_true(call(object, torch.is_contiguous))) layout.strides = to_shape(call(object, torch.stride));
  std::byte* const data = address(call(object, torch.data_ptr));
  if (std::ranges::count(shape, 0) == 0) {
    const std::int64_t skipped =
        nb::cast<std::int64_t>(call(object, torch.storage_offset)) * dtype.block_bytes();
    const auto size = nb::cast<std::int64_t>(call(storage, torch.nbytes));
    expect_within(shape, layout.strides, dtype.block_bytes(), size - skipped);
    if (keeper.storages != nullptr) keeper.storages->add({storage, data - skipped, size});
  }
  if (dtype.block_elements() > 1) {
    // torch counts packed bytes, not their elements.
    if (shape.empty() || !layout.strides.empty()) return {};
    shape.back() *= dtype.block_elements();
  }
  Tensor tensor = Tensor::share(keeper.keep(storage), data, dtype, std::move(shape), std::move(layout))
                      .with_attributes({.framework = Framework::kTorch,
                                        .requires_grad = is_true(get(object, torch.requires_grad)),
                                        .dtype_spelling = row->spelling});
  if (place) tensor = tensor.with_stream(place->stream);
  return tensor;
}

nb::handle torch_dtype(const Tensor& tensor) {
  const std::vector<Row>& rows = imported().rows;
  const auto row = std::ranges::find_if(rows, [&](const Row& known) {
    return known.dtype == tensor.dtype() &&
           (known.spelling.empty() || known.spelling == tensor.attributes().dtype_spelling);
  });
  if (row == rows.end()) {
    throw Refusal{"torch has no dtype for " + tensor.dtype().name() + ": pass framework=\"numpy\""};
  }
  return row->torch_dtype;
}

nb::object torch_shape(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const std::int64_t packed = tensor.dtype().block_elements();
  if (packed > 1 && (shape.empty() || shape.back() % packed != 0)) {
    throw Refusal{"torch packs " + tensor.dtype().name() + " in pairs along the last axis, which shape " +
                  to_string(shape) + " does not allow: pass framework=\"numpy\""};
  }
  nb::object sizes = checked(PyTuple_New(std::ssize(shape)));
  for (Py_ssize_t i = 0; i < std::ssize(shape); ++i) {
    const std::int64_t size = i + 1 == std::ssize(shape) ? shape[i] / packed : shape[i];
    PyTuple_SET_ITEM(sizes.ptr(), i, checked(PyLong_FromLongLong(size)).release().ptr());
  }
  return sizes;
}

}  // namespace

std::optional<Tensor> view(nb::handle object, Keeper& keeper) {
  const Torch* torch = if_tensor(object);
  if (torch == nullptr) return {};
  try {
    return view_plain(*torch, object, keeper);
  } catch (const nb::python_error& error) {
    // Sparse and nested tensors have no storage or no shape. Asking is cheaper than ruling them out first.
    if (error.matches(PyExc_RuntimeError)) return {};
    throw;
  } catch (const Error& error) {
    throw Refusal{error.what(), error.code()};
  }
}

bool has_attributes(nb::handle tensor) { return nb::len(get(tensor, imported().attributes)) != 0; }

bool is_in_place(const Storages::Seen& seen) {
  const Torch& torch = imported();
  return nb::cast<std::int64_t>(call(seen.storage, torch.nbytes)) == seen.size &&
         address(call(seen.storage, torch.data_ptr)) == seen.begin;
}

nb::object empty_like(const Tensor& tensor, nb::handle device) {
  const Torch& torch = imported();
  const nb::handle dtype = torch_dtype(tensor);
  const nb::object shape = torch_shape(tensor);
  const std::array arguments{shape.ptr(), dtype.ptr(), device.ptr()};
  nb::object array = checked(surviving_exit([&] {
    return PyObject_Vectorcall(torch.empty.ptr(), arguments.data(), 1, torch.empty_keywords.ptr());
  }));
  if (!array.type().is(torch.tensor_class)) {
    throw Refusal{"a torch mode is active that makes tensors with no memory"};
  }
  return array;
}

nb::object array_of(const Tensor& tensor) {
  const Torch& torch = imported();
  if (tensor.byte_size() > kLargestCopied) {
    const nb::handle dtype = torch_dtype(tensor);
    return invoke(*adopt, numpy::bytes_of(tensor), dtype, torch_shape(tensor));
  }
  nb::object array = empty_like(tensor, torch.cpu);
  std::copy_n(tensor.data(), tensor.byte_size(), address(call(array, torch.data_ptr)));
  return array;
}

}  // namespace keg::python::torch
