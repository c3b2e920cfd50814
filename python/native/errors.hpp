#pragma once

#include <string>
#include <string_view>

#include "support.hpp"
#include "tensorkeg/error.hpp"
#include "tensorkeg/path.hpp"

namespace keg::python {

/// Makes a keg::Error that leaves any function of the module a tensorkeg.Error.
void translate_errors();

/// The tensorkeg.Error for `error`, for callers that pass it on instead of raising it.
nb::object to_exception(const Error& error);

/// A value that cannot cross between Python and the library. Each container that it passes on its way out
/// adds a key, so that a conversion that succeeds spends nothing on paths.
struct Refusal {
  std::string why;
  Code code = Code::kUnsupported;
  Path keys_from_leaf{};

  /// Throws the Error: `run.keg: cannot save the value at ["a"][0]: why`. `file` may be empty.
  [[noreturn]] void raise(std::string_view file, std::string_view verb) const;
};

/// Runs `convert` for the child at `key()`.
template <class MakeKey, class Convert>
auto under_key(const MakeKey& key, const Convert& convert) {
  try {
    return convert();
  } catch (Refusal& refusal) {
    refusal.keys_from_leaf.emplace_back(key());
    throw;
  }
}

/// Throws the exception being handled again: as a Refusal if the Python half of the package raised one.
[[noreturn]] void rethrow_from_helper(const nb::python_error& error);

/// Calls a function of the Python half.
template <class... Arguments>
nb::object call_helper(Imported& helper, Arguments&&... arguments) {
  try {
    return invoke(*helper, std::forward<Arguments>(arguments)...);
  } catch (const nb::python_error& error) {
    rethrow_from_helper(error);
  }
}

}  // namespace keg::python
