#include "destination.hpp"
#include "io.hpp"
#include "module.hpp"
#include "options.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

ArrayOptions to_array_options(nb::handle framework, nb::handle device, std::string file) {
  return {.framework = to_framework(framework), .device = nb::borrow(device), .file = std::move(file)};
}

nb::list keys_of(const Archive& archive) {
  const Value* root = without_gil([&] { return &archive.tree(); });
  while (root->kind() == Value::Kind::kRecord) root = &root->as_record().value;
  List keys;
  if (root->kind() == Value::Kind::kMap) {
    for (const auto& [key, value] : root->as_map()) {
      keys.push_back(key.is_int() ? Value(key.number()) : Value(key.text()));
    }
  } else if (root->kind() == Value::Kind::kList || root->kind() == Value::Kind::kTuple) {
    for (std::size_t i = 0; i < root->as_list().size(); ++i) keys.emplace_back(i);
  }
  return nb::cast<nb::list>(to_python(std::move(keys)));
}

Value value_at(const Archive& archive, nb::handle keys) {
  const Path path = to_path(keys);
  return without_gil([&] { return archive.at(path); });
}

void bind_archive(nb::module_& module) {
  nb::class_<Archive>(module, "Archive")
      .def_prop_ro("format", [](const Archive& self) { return from_text(self.format()); })
      .def_prop_ro("metadata", [](const Archive& self) { return to_python(self.metadata()); })
      .def_prop_ro("stamp", &Archive::stamp)
      .def("keys", keys_of)
      .def("contains",
           [](const Archive& self, nb::handle keys) {
             const Path path = to_path(keys);
             return without_gil([&] { return self.contains(path); });
           })
      .def(
          "at",
          [](const Archive& self, nb::handle keys, nb::handle framework, nb::object wrap_lazy) {
            return to_python(value_at(self, keys),
                             {.framework = to_framework(framework), .wrap_lazy = std::move(wrap_lazy)});
          },
          "keys"_a, "framework"_a.none(), "wrap_lazy"_a)
      .def(
          "read",
          [](const Archive& self, nb::handle keys, nb::handle options, nb::handle framework,
             nb::handle device, nb::handle file) {
            return read_arrays(value_at(self, keys), to_read_options(options),
                               to_array_options(framework, device, to_text(file)));
          },
          "keys"_a, "options"_a.none(), "framework"_a.none(), "device"_a.none(), "file"_a)
      .def(
          "read_into",
          [](const Archive& self, nb::handle keys, nb::handle object, nb::handle given, nb::handle file) {
            const ReadOptions options = to_read_options(given);
            const Value source = value_at(self, keys);
            const Destination destination = to_destination(object, to_text(file), options.limits);
            without_gil([&] { read_into(source, destination.tree, options); });
            destination.finish();
          },
          "keys"_a, "obj"_a.none(), "options"_a.none(), "file"_a)
      .def("verify", [](const Archive& self, nb::handle keys) {
        const Path path = to_path(keys);
        const Verified found = without_gil([&] { return self.verify(path); });
        return nb::make_tuple(found.tensors, found.bytes, found.unchecked_tensors);
      });
}

}  // namespace

void bind_reading(nb::module_& module) {
  bind_archive(module);
  module.def(
      "open",
      [](const NamedInput& from, nb::handle given) {
        const ReadOptions options = to_read_options(given);
        return without_gil([&] { return open(from.input, options); });
      },
      "input"_a, "options"_a.none());
  module.def("open_keg", [](const NamedInput& from) {
    return without_gil([&] { return open(from.input, {.format = "keg"}); });
  });
  module.def(
      "load",
      [](const NamedInput& from, nb::handle options, nb::handle framework, nb::handle device) {
        return load_arrays(from.input, to_read_options(options),
                           to_array_options(framework, device, from.name));
      },
      "input"_a, "options"_a.none(), "framework"_a.none(), "device"_a.none());
  module.def(
      "loads",
      [](nb::handle buffer, nb::handle options, nb::handle framework, nb::handle device) {
        return load_arrays(buffer_input(buffer), to_read_options(options),
                           to_array_options(framework, device, {}));
      },
      "buffer"_a.none(), "options"_a.none(), "framework"_a.none(), "device"_a.none());
  module.def(
      "read",
      [](nb::handle lazy, nb::handle options, nb::handle framework, nb::handle device, nb::handle file) {
        return read_arrays(nb::isinstance<Tensor>(lazy) ? Value(nb::cast<Tensor>(lazy)) : to_value(lazy),
                           to_read_options(options), to_array_options(framework, device, to_text(file)));
      },
      "tensor"_a, "options"_a.none(), "framework"_a.none(), "device"_a.none(), "file"_a);
  module.def("format_names", [] {
    const std::vector<std::string_view> names = format_names();
    return to_python(List(names.begin(), names.end()));
  });
}

}  // namespace keg::python
