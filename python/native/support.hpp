#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

// The bindings. Unless a comment says otherwise, their functions are called with the GIL held.
namespace keg::python {

namespace nb = nanobind;

/// Takes over a new reference from the C API, or throws the Python error that a null one stands for.
template <class T = nb::object>
T checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal<T>(result);
}

/// A Python object that is looked up when first used, and never released. The GIL guards it: a function's
/// static variable could deadlock with a thread that waits for the GIL while it runs the initialiser.
class Imported {
 public:
  constexpr Imported(const char* module, const char* name) : module_(module), name_(name) {}
  nb::handle operator*();

 private:
  const char* module_;
  const char* name_;
  PyObject* object_ = nullptr;
};

/// A reference that any thread may copy and drop, without the GIL.
using SharedObject = std::shared_ptr<PyObject>;
SharedObject share(nb::object object);

/// Runs one step that takes the GIL or runs Python code. At exit, Python before 3.14 ends a daemon thread at
/// such a step by unwinding its stack, which would abort the process or drop references without the GIL. The
/// thread sleeps here instead, as later releases have it do.
template <class Step>
__attribute__((no_sanitize("null")))  // such an unwinding has no object to refer to
auto surviving_exit(const Step& step) {
  try {
    return step();
  } catch (const abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

/// Calls a Python object in that way.
template <class... Arguments>
nb::object invoke(nb::handle function, Arguments&&... arguments) {
  return surviving_exit([&] { return function(std::forward<Arguments>(arguments)...); });
}

/// Holds the GIL for its lifetime, on any thread.
class GilHeld {
 public:
  GilHeld();
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Releases the GIL for its lifetime.
class GilReleased {
 public:
  GilReleased() : thread_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* thread_;
};

/// Throws what Python's signal handlers raise, such as KeyboardInterrupt.
inline void run_signal_handlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Runs `work` with the GIL released, and returns its result.
template <class Work>
auto without_gil(const Work& work) {
  const GilReleased released;
  return work();
}

/// Between str and UTF-8. Lone surrogates, as in undecodable file names, survive the trip there and back.
std::string to_text(nb::handle text);
nb::object from_text(std::string_view text);
inline std::string to_name(const nb::bytes& name) { return {name.c_str(), name.size()}; }

}  // namespace keg::python
