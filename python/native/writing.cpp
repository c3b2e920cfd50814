#include "io.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/writer.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

// _writer.py lets one thread in at a time.
class OpenWriter {
 public:
  OpenWriter(NamedOutput to, nb::handle given) : to_(std::move(to)) {
    const WriteOptions options = to_write_options(given);
    limits_ = options.limits;
    without_gil([&] { writer_.emplace(to_.output, options); });
  }

  void add(nb::handle keys, nb::handle object, nb::handle given) {
    const Path path = to_path(keys);
    const Value value = to_saved(object, to_.name + ", under " + to_string(path), limits_, given);
    without_gil([&] { writer_.value().add(path, value); });
  }
  void finish() {
    without_gil([&] { writer_.value().finish(); });
  }
  void close() {
    without_gil([&] { writer_.reset(); });
  }

 private:
  NamedOutput to_;
  Limits limits_;
  std::optional<Writer> writer_;
};

// Compressed output has no size until it is done, and regrowing its buffer would take longer than coding it.
std::uint64_t guess_size(const Value& tree, const WriteOptions& options) {
  constexpr std::uint64_t kMost = 1 << 30;
  std::uint64_t size = 1024;
  if (options.compression == Compression::kNone || !options.base.is_null()) return size;
  for_each_leaf(tree, [&](const Path&, const Value& leaf) {
    if (leaf.is_tensor()) size = std::min(kMost, size + leaf.as_tensor().byte_size());
  });
  return size;
}

}  // namespace

void bind_writing(nb::module_& module) {
  module.def(
      "save",
      [](nb::handle object, const NamedOutput& to, nb::handle given) {
        const WriteOptions options = to_write_options(given);
        const Value tree = to_saved(object, to.name, options.limits, given);
        without_gil([&] { save(to.output, tree, options); });
      },
      "obj"_a.none(), "output"_a, "options"_a.none());
  module.def("convert", [](const Archive& from, const NamedOutput& to, nb::handle given) {
    const WriteOptions options = to_write_options(given);
    without_gil([&] { convert(from, to.output, options); });
  });
  module.def(
      "dumps",
      [](nb::handle object, nb::handle given) {
        WriteOptions options = to_write_options(given);
        if (options.format.empty()) options.format = "keg";
        const Value tree = to_saved(object, {}, options.limits, given);
        BytesSink sink(guess_size(tree, options));
        without_gil([&] { save({sink, "<memory>"}, tree, options); });
        return sink.take();
      },
      "obj"_a.none(), "options"_a.none());

  module.def("leak", [](nb::handle object) { object.inc_ref(); });

  nb::class_<OpenWriter>(module, "Writer")
      .def(nb::init<NamedOutput, nb::handle>(), "output"_a, "options"_a.none())
      .def("add", &OpenWriter::add, "keys"_a, "obj"_a.none(), "options"_a)
      .def("finish", &OpenWriter::finish)
      .def("close", &OpenWriter::close);
}

}  // namespace keg::python
