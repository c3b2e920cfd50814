#include "errors.hpp"

#include <cstring>

namespace keg::python {
namespace {

constinit Imported make_error("tensorkeg._errors", "make_error");
constinit Imported refusal_class("tensorkeg._errors", "Refusal");

const char* spelling_of(Code code) {
  switch (code) {
    case Code::kInvalidArgument:
      return "invalid_argument";
    case Code::kNotFound:
      return "not_found";
    case Code::kMismatch:
      return "mismatch";
    case Code::kUnknownFormat:
      return "unknown_format";
    case Code::kUnsupported:
      return "unsupported";
    case Code::kCorrupt:
      return "corrupt";
    case Code::kTruncated:
      return "truncated";
    case Code::kLimit:
      return "limit";
    case Code::kBase:
      return "base";
    case Code::kIo:
      return "io";
    case Code::kCancelled:
      return "cancelled";
  }
  return "unknown";
}

}  // namespace

nb::object to_exception(const Error& error) {
  const auto message = checked(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
  return invoke(*make_error, spelling_of(error.code()), message, error.os_error());
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object exception = to_exception(error);
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
    }
  });
}

void Refusal::raise(std::string_view file, std::string_view verb) const {
  constexpr std::size_t kMostKeysShown = 24;
  std::string place = keys_from_leaf.empty() ? "the value" : "the value at ";
  std::size_t shown = 0;
  for (auto key = keys_from_leaf.rbegin(); key != keys_from_leaf.rend(); ++key) {
    if (++shown > kMostKeysShown) {
      place += "...";
      break;
    }
    place += key->is_int() ? "[" + std::to_string(key->number()) + "]" : "[\"" + key->text() + "\"]";
  }
  const std::string prefix = file.empty() ? "" : std::string(file) + ": ";
  throw Error(code, printable(prefix + "cannot " + std::string(verb) + " " + place + ": " + why));
}

void rethrow_from_helper(const nb::python_error& error) {
  if (error.matches(*refusal_class)) throw Refusal{to_text(nb::str(error.value()))};
  throw;
}

}  // namespace keg::python
