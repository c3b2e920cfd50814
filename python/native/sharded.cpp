#include "tensorkeg/sharded.hpp"

#include "destination.hpp"
#include "errors.hpp"
#include "module.hpp"
#include "options.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

Value to_tuple(const Shape& shape) { return Value::tuple(List(shape.begin(), shape.end())); }

nb::object save_pieces(const Location& folder, unsigned rank, nb::handle given_pieces, nb::handle given) {
  const WriteOptions options = to_write_options(given);
  const std::vector<Piece> pieces = to_pieces(given_pieces, folder.name(), options.limits, given);
  return from_text(without_gil([&] { return save_shard(folder, rank, pieces, options); }));
}

// For each piece: its path, its value with lazy tensors, the whole's shape and its offset.
nb::tuple open_pieces(const Location& folder, nb::handle given, nb::object wrap_lazy) {
  const ReadOptions options = to_read_options(given);
  Sharded sharded = without_gil([&] { return open_sharded(folder, options); });
  List pieces;
  for (Piece& piece : sharded.pieces) {
    pieces.push_back(Value::tuple(
        {tuple_of(piece.path), std::move(piece.value), to_tuple(piece.whole), to_tuple(piece.offset)}));
  }
  return nb::make_tuple(
      to_python(std::move(pieces), {.wrap_lazy = std::move(wrap_lazy), .file = folder.name()}),
      to_python(sharded.metadata));
}

}  // namespace

std::vector<Piece> to_pieces(nb::handle pieces, const std::string& folder, const Limits& limits,
                             nb::handle given) {
  std::vector<Piece> converted;
  for (const nb::handle piece : pieces) {
    const Path keys = to_path(piece[0]);
    converted.push_back({keys, to_saved(piece[1], folder + ", under " + to_string(keys), limits, given),
                         to_sizes(piece[2]), to_sizes(piece[3])});
  }
  return converted;
}

void bind_sharded(nb::module_& module) {
  module.def("save_shard", save_pieces);
  module.def("publish_shards", [](const Location& folder, nb::handle names, nb::handle given) {
    const WriteOptions options = to_write_options(given);
    std::vector<std::string> shards;
    for (const nb::handle name : names) shards.push_back(to_text(name));
    without_gil([&] { publish_shards(folder, shards, options); });
  });
  module.def("open_sharded", open_pieces);
  module.def(
      "read_lazy",
      [](nb::handle lazy, nb::handle given) {
        return read_arrays(to_value(lazy), to_read_options(given), {});
      },
      "lazy"_a.none(), "options"_a);
  module.def("read_lazy_into", [](nb::handle lazy, nb::handle object, nb::handle given) {
    ReadOptions options = to_read_options(given);
    options.check_first = false;  // as in torch's own reader
    const Value source = to_value(lazy);
    const Destination destination = to_destination(object);
    without_gil([&] { read_into(source, destination.tree, options); });
    destination.finish();
  });
  module.def("latest_checkpoint", [](const Location& folder, nb::handle given) -> nb::object {
    const ReadOptions options = to_read_options(given);
    const Latest latest = without_gil([&] { return latest_checkpoint(folder, options); });
    nb::list refused;
    for (const Error& error : latest.refused) refused.append(to_exception(error));
    if (!latest.path) return nb::make_tuple(nb::none(), refused);
    return nb::make_tuple(nb::bytes(latest.path->data(), latest.path->size()), refused);
  });
}

}  // namespace keg::python
