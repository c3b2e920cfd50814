#include <deque>

#include "engine/write.hpp"
#include "formats/flat.hpp"
#include "formats/numpy/decoder.hpp"
#include "formats/numpy/header.hpp"
#include "formats/numpy/numpy.hpp"

namespace keg::formats::numpy {
namespace {

bool recognise(const io::Reader& /*reader*/, std::string_view head) { return head.starts_with(kMagic); }

// Whether np.save was called again on the open file. Like NumPy, this passes over any other bytes.
bool has_another(const io::Reader& reader, std::uint64_t offset) {
  const std::uint64_t size = std::min<std::uint64_t>(kMagic.size(), reader.size() - offset);
  return size != 0 && kMagic.starts_with(as_text(reader.read(offset, size)));
}

std::unique_ptr<Index> open(const io::ReaderPtr& reader, const ReadOptions& options) {
  io::Cursor cursor(*reader);
  TreeLimits tally(options.limits, reader->name());
  std::deque<pickle::Graph> graphs;
  Decoder decoder(*reader, options.limits, false);
  List arrays;
  do {
    tally.add_entries(1);
    const std::string name = arrays.empty() ? "" : std::to_string(arrays.size());
    Header header =
        read_header(*reader, name, [&](std::uint64_t size) { return cursor.text(size); }, options.limits);
    if (header.element) {
      auto blob = engine::make_blob(reader, name, cursor.offset(), header.data_size);
      cursor.skip(header.data_size);
      arrays.emplace_back(
          lazy_array(std::move(blob), *header.element, std::move(header.shape), header.fortran_order));
    } else {
      arrays.push_back(decoder.decode(graphs.emplace_back(*reader, cursor, options.limits), name));
    }
  } while (has_another(*reader, cursor.offset()));
  return std::make_unique<Index>(arrays.size() == 1 ? std::move(arrays[0]) : Value(std::move(arrays)));
}

void write(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  const Tensor tensor =
      only_tensor(tree, options,
                  {.format = "npy", .objection = [](const Named& one) { return objection_to(one.tensor); }});
  engine::Layout layout;
  layout.add(header_of(tensor, options.limits));
  layout.add(tensor);
  engine::write(layout, target(), options);
}

}  // namespace

const Format kNpy{
    .name = "npy", .extensions = {".npy"}, .recognise = recognise, .open = open, .write = write};

}  // namespace keg::formats::numpy
