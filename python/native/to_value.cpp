#include <unordered_map>

#include "arrays.hpp"
#include "convert.hpp"
#include "errors.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::python {
namespace {

constinit Imported reduce("tensorkeg._objects", "reduce");
constinit Imported tell_autograd("tensorkeg._arrays", "tell_autograd");
constinit Imported attributes_of("tensorkeg._objects", "attributes_of");
constinit Imported record_class("tensorkeg._record", "Record");

std::optional<Key> to_key(nb::handle object) {
  if (PyUnicode_CheckExact(object.ptr())) return to_text(object);
  if (!PyLong_CheckExact(object.ptr())) return {};
  int overflow = 0;
  const long long number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  return overflow == 0 ? std::optional<Key>(number) : std::nullopt;
}

Bytes to_bytes(nb::handle object) {
  const auto* data = reinterpret_cast<const std::byte*>(PyBytes_AS_STRING(object.ptr()));
  return {data, data + PyBytes_GET_SIZE(object.ptr())};
}

Value to_integer(nb::handle object) {
  if (const std::optional<Key> small = to_key(object)) return small->number();
  const auto size = nb::cast<std::size_t>(object.attr("bit_length")()) / 8 + 1;
  return Value::big_int(to_bytes(object.attr("to_bytes")(size, "little", nb::arg("signed") = true)));
}

// Subclasses of the built-in types are left to `reduce`, since they would come back as something else.
class TreeMaker {
 public:
  /// `destination` is null, unless the arrays are to be filled.
  TreeMaker(std::string_view file, const Limits& limits, Destination* destination,
            Storages* storages = nullptr)
      : file_(file), limits_(limits), destination_(destination) {
    keeper_.storages = storages;
  }

  /// None, or what is called with an object that is not supported.
  nb::handle fallback = Py_None;

  Value convert(nb::handle object, std::uint32_t depth) {
    if (depth > limits_.max_depth) {
      throw Refusal{"it contains itself, or is nested deeper than the limit max_depth of " +
                        std::to_string(limits_.max_depth),
                    Code::kLimit};
    }
    if (depth > kDeepest) {
      throw Refusal{"it contains itself, or is nested more than " + std::to_string(kDeepest) +
                        " deep, which is the limit for Python's objects however high max_depth is",
                    Code::kLimit};
    }
    if (++entries_ > limits_.max_entries) {
      throw Refusal{
          "there are more values than the limit max_entries of " + std::to_string(limits_.max_entries),
          Code::kLimit};
    }
    if (entries_ % kValuesBetweenSignals == 0) run_signal_handlers();
    PyObject* raw = object.ptr();
    if (object.is_none()) return {};
    if (PyBool_Check(raw)) return raw == Py_True;
    if (PyLong_CheckExact(raw)) return to_integer(object);
    if (PyFloat_CheckExact(raw)) return PyFloat_AS_DOUBLE(raw);
    if (PyUnicode_CheckExact(raw)) return to_text(object);
    if (PyBytes_CheckExact(raw)) return to_bytes(object);
    if (PyDict_CheckExact(raw)) return convert_dict(object, depth);
    if (PyList_CheckExact(raw)) return convert_items(object, depth);
    if (PyTuple_CheckExact(raw)) return Value::tuple(convert_items(object, depth));
    if (std::optional<Tensor> tensor = numpy::view(object, keeper_)) {
      return std::move(*tensor).with_attributes({.framework = Framework::kNumpy});
    }
    if (std::optional<Tensor> tensor = torch::view(object, keeper_)) {
      if (destination_ != nullptr) {
        call_helper(tell_autograd, object, destination_->write_backs);
        destination_->of_torch.emplace_back(*tensor, nb::borrow(object));
      } else if (torch::has_attributes(object)) {
        Value attributes = convert_extra(call_helper(attributes_of, object), depth + 1);
        if (!attributes.is_null()) return Record{"torch.Tensor", std::move(*tensor), std::move(attributes)};
      }
      return std::move(*tensor);
    }
    if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
    if (nb::isinstance<Held>(object)) {
      const auto& held = nb::cast<const Held&>(object);
      held.storages.check(file_);
      if (keeper_.storages != nullptr) keeper_.storages->add(held.storages);
      return held.tree;
    }
    if (nb::isinstance<Archive>(object)) {
      const auto archive = nb::cast<Archive>(object);
      return without_gil([&] { return archive.tree(); });
    }
    if (object.type().is(*record_class)) return convert_record(object, depth);
    return convert_other(object, depth);
  }

 private:
  // Keeps the recursion within a thread's stack, whatever limit the user sets.
  static constexpr std::uint32_t kDeepest = 2000;

  // Python code can run between items, so each is held, and the container is not trusted to stay as it is.
  List convert_items(nb::handle items, std::uint32_t depth) {
    List list;
    list.reserve(PySequence_Fast_GET_SIZE(items.ptr()));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.ptr()); ++i) {
      const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(items.ptr(), i));
      list.push_back(under_key([&] { return i; }, [&] { return convert(item, depth + 1); }));
    }
    return list;
  }

  Value convert_dict(nb::handle dict, std::uint32_t depth) {
    PyObject* raw_key = nullptr;
    PyObject* raw_item = nullptr;
    // Keys are looked at first, so that no value is converted twice.
    for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &raw_key, nullptr) != 0;) {
      if (!PyUnicode_CheckExact(raw_key) && !to_key(raw_key)) {
        return Record{"dict", convert(checked(PyDict_Items(dict.ptr())), depth + 1)};
      }
    }
    Map map;
    for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &raw_key, &raw_item) != 0;) {
      const nb::object key = nb::borrow(raw_key);
      const nb::object item = nb::borrow(raw_item);
      Value value = under_key([&] { return to_key(key).value(); }, [&] { return convert(item, depth + 1); });
      map.insert(to_key(key).value(), std::move(value));
    }
    return map;
  }

  Value convert_record(nb::handle record, std::uint32_t depth) {
    const nb::object type = record.attr("type");
    if (!PyUnicode_Check(type.ptr())) throw Refusal{"a Record's type must be a str"};
    return Record{to_text(type), convert(nb::getattr(record, "value"), depth + 1),
                  convert_extra(nb::getattr(record, "extra"), depth + 1)};
  }

  Value convert_extra(nb::handle extra, std::uint32_t depth) {
    return extra.is_none() ? Value() : convert(extra, depth);
  }

  // An array that has to be copied is copied once, so that it stays tied to itself.
  Value convert_other(nb::handle object, std::uint32_t depth) {
    if (const auto seen = reduced_.find(object.ptr()); seen != reduced_.end()) return seen->second;
    --entries_;
    const nb::handle write_backs = destination_ != nullptr ? destination_->write_backs.ptr() : Py_None;
    const nb::handle restoring = destination_ != nullptr ? destination_->restoring.ptr() : Py_None;
    Value value = convert(call_helper(reduce, object, write_backs, restoring, fallback), depth);
    if ((value.kind() == Value::Kind::kRecord ? value.as_record().value : value).is_tensor()) {
      keeper_.keep(object);
      reduced_.emplace(object.ptr(), value);
    }
    return value;
  }

  std::string_view file_;
  const Limits& limits_;
  Destination* destination_;
  Keeper keeper_;
  std::unordered_map<PyObject*, Value> reduced_;
  std::uint64_t entries_ = 0;
};

}  // namespace

Value to_value(nb::handle object, std::string_view file, const Limits& limits, Storages* storages) {
  return to_saved(object, file, limits, Py_None, storages);
}

Value to_saved(nb::handle object, std::string_view file, const Limits& limits, nb::handle given,
               Storages* storages) {
  const nb::object fallback = given.is_none() ? nb::none() : nb::getattr(given, "default");
  try {
    TreeMaker maker(file, limits, nullptr, storages);
    maker.fallback = fallback;
    return maker.convert(object, 0);
  } catch (const Refusal& refusal) {
    refusal.raise(file, "save");
  }
}

Destination to_destination(nb::handle object, std::string_view file, const Limits& limits,
                           nb::handle restoring) {
  try {
    Destination destination{.restoring = nb::borrow(restoring)};
    destination.tree = TreeMaker(file, limits, &destination).convert(object, 0);
    return destination;
  } catch (const Refusal& refusal) {
    refusal.raise(file, "load into");
  }
}

// The tensors are filled by now, so Ctrl-C has to wait. A step that it cuts short is run again.
void Destination::finish() const {
  std::exception_ptr interrupt;
  const auto holding_interrupts = [&](const auto& step, nb::handle kind) {
    try {
      step();
      return true;
    } catch (const nb::python_error& error) {
      if (!error.matches(kind)) throw;
      if (!interrupt) interrupt = std::current_exception();
      return false;
    }
  };
  for (const nb::handle write_back : write_backs) {
    holding_interrupts(run_signal_handlers, PyExc_BaseException);
    if (!holding_interrupts([&] { invoke(write_back); }, PyExc_KeyboardInterrupt)) invoke(write_back);
  }
  if (interrupt) std::rethrow_exception(interrupt);
}

Value tuple_of(const Path& path) {
  List keys;
  for (const Key& key : path) keys.push_back(key.is_int() ? Value(key.number()) : Value(key.text()));
  return Value::tuple(std::move(keys));
}

Path to_path(nb::handle keys) {
  Path path;
  for (const nb::handle object : keys) {
    // A key to look for may be a subclass or a NumPy integer, since nothing has to come back as it.
    std::optional<Key> key;
    if (PyUnicode_Check(object.ptr())) key = to_text(object);
    if (PyIndex_Check(object.ptr())) {
      const nb::object number = nb::steal(PyNumber_Index(object.ptr()));
      if (!number.is_valid()) {
        PyErr_Clear();
        throw Error(Code::kInvalidArgument, printable("a key must be a str or a 64-bit int, not " +
                                                      to_text(object.type().attr("__name__"))));
      }
      key = to_key(number);
    }
    if (!key) {
      throw Error(Code::kInvalidArgument,
                  printable("a key must be a str or a 64-bit int, not " + to_text(nb::repr(object))));
    }
    path.push_back(std::move(*key));
  }
  return path;
}

}  // namespace keg::python
