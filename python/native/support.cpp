#include "support.hpp"

#include <unistd.h>

#include <cstdint>

namespace keg::python {

nb::handle Imported::operator*() {
  if (object_ == nullptr) {
    const auto module = checked(surviving_exit([&] { return PyImport_ImportModule(module_); }));
    object_ = nb::getattr(module, name_).release().ptr();
  }
  return object_;
}

SharedObject share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const GilHeld gil;
            surviving_exit([&] { Py_XDECREF(held); });
          }};
}

GilHeld::GilHeld() {
  // Once the interpreter is being taken apart, a thread that it does not know cannot be given a state.
  while (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) ::pause();
  state_ = surviving_exit(PyGILState_Ensure);
}

GilReleased::~GilReleased() {
  surviving_exit([&] { PyEval_RestoreThread(thread_); });
}

std::string to_text(nb::handle text) {
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) return {utf8, utf8 + size};
  PyErr_Clear();
  const auto bytes = checked<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
  return {bytes.c_str(), bytes.size()};
}

nb::object from_text(std::string_view text) {
  if (PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogatepass")) {
    return nb::steal(decoded);
  }
  // Another program's bytes that are not UTF-8.
  PyErr_Clear();
  return checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

}  // namespace keg::python
