#include "errors.hpp"
#include "io.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/archive.hpp"

// The part of `load_into` that _restore.py cannot do.
namespace keg::python {
namespace {

using nb::literals::operator""_a;

nb::list names_of(const std::vector<Path>& paths) {
  nb::list names;
  for (const Path& path : paths) names.append(from_text(to_string(path)));
  return names;
}

nb::tuple restore(const NamedInput& from, nb::handle object, nb::handle given, bool strict,
                  nb::handle restoring) {
  ReadOptions options = to_read_options(given);
  options.strict = strict;
  Destination destination = to_destination(object, from.name, options.limits, restoring);
  PreparedLoad load = without_gil([&] { return PreparedLoad(from.input, destination.tree, options); });

  for (const auto& [path, value] : load.replacements()) {
    const auto make = [&, &value = value](nb::handle framework) {
      return to_python(value, {.otherwise = to_framework(framework), .file = from.name});
    };
    invoke(restoring.attr("add"), to_python(tuple_of(path)), nb::cpp_function(make));
  }
  for (const nb::handle step : invoke(restoring.attr("begin"))) destination.write_backs.append(step);
  without_gil([&] {
    load.fill([&] {
      const GilHeld gil;
      nb::setattr(restoring, "is_filled", nb::bool_(true));
      destination.finish();
    });
  });
  return nb::make_tuple(names_of(load.unmatched().missing), names_of(load.unmatched().unused));
}

}  // namespace

void bind_restoring(nb::module_& module) {
  module.attr("placeholder") = PreparedLoad::kPlaceholder;
  module.def("load_into", restore, "input"_a, "obj"_a.none(), "options"_a, "strict"_a, "restoring"_a);
}

}  // namespace keg::python
