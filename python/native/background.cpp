#include "tensorkeg/background.hpp"

#include "io.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/memory.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

// _background.py gives each a thread, which Python then knows of and waits for at exit.
class OpenSave {
 public:
  OpenSave(nb::handle object, nb::handle given, nb::handle file, nb::handle archive) {
    WriteOptions options = to_write_options(given);
    Value tree = to_saved(object, to_text(file), options.limits, given);
    const Archive* whole = archive.is_none() ? nullptr : nb::cast<const Archive*>(archive);
    without_gil([&] {
      whole != nullptr ? save_.emplace(*whole, std::move(options))
                       : save_.emplace(std::move(tree), std::move(options));
    });
  }

  void wait_for_turn() const {
    without_gil([&] { save_.value().wait_for_turn(); });
  }
  void write(const NamedOutput& to) const {
    without_gil([&] { save_.value().write(to.output); });
  }
  void close() {
    without_gil([&] { save_.reset(); });
  }

 private:
  std::optional<QueuedSave> save_;
};

}  // namespace

void bind_background(nb::module_& module) {
  nb::class_<OpenSave>(module, "QueuedSave")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle>(), "obj"_a.none(), "options"_a, "file"_a,
           "archive"_a.none())
      .def("wait_for_turn", &OpenSave::wait_for_turn)
      .def("write", &OpenSave::write)
      .def("close", &OpenSave::close);
  module.def(
      "reserve_snapshot_memory",
      [](nb::handle object, nb::handle given) {
        const Value tree = to_saved(object, {}, {}, given);
        without_gil([&] { reserve_snapshot_memory(tree); });
      },
      "obj"_a.none(), "options"_a);
  module.def("free_kept_memory", [] { without_gil(free_kept_memory); });
  module.def("free_snapshot_memory", [] { without_gil(free_snapshot_memory); });
}

}  // namespace keg::python
