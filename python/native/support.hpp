#pragma once

#include <nanobind/nanobind.h>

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

/// Releases the GIL for its lifetime. Unlike nanobind's guard, it lets the interpreter exit while a daemon
/// thread is inside.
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

/// Asks for huge pages under fresh memory, which takes most page faults out of filling it. Needs no GIL.
void advise_huge_pages(std::span<std::byte> memory);

}  // namespace keg::python
