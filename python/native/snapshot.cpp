#include <unordered_map>

#include "io.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

void find_tensors(Value& value, std::vector<Value*>& found) {
  switch (value.kind()) {
    case Value::Kind::kTensor:
      found.push_back(&value);
      break;
    case Value::Kind::kList:
    case Value::Kind::kTuple:
      for (Value& item : value.as_list()) find_tensors(item, found);
      break;
    case Value::Kind::kMap:
      for (Entry& entry : value.as_map()) find_tensors(entry.value, found);
      break;
    case Value::Kind::kRecord:
      find_tensors(value.as_record().value, found);
      break;
    default:
      break;
  }
}

// A save that is waiting to be written, with copies of its tensors in memory that serves again for the next.
// One thread uses it at a time.
class Snapshot {
 public:
  void take(nb::handle object, nb::handle given, nb::handle file, nb::handle archive) {
    WriteOptions options = to_write_options(given);
    Value tree = to_value(object, to_text(file), options.limits);
    std::vector<Value*> tensors;
    find_tensors(tree, tensors);
    find_tensors(options.base, tensors);
    // Files do not change, but a delta's base in memory may.
    std::erase_if(tensors, [](const Value* value) {
      return value->as_tensor().is_lazy() && !storage_of(value->as_tensor()).needs_memory;
    });
    if (!archive.is_none() && tensors.empty()) archive_ = nb::cast<Archive>(archive);
    without_gil([&] { replace_with_copies(tensors, options.threads); });
    tree_ = std::move(tree);
    options_ = std::move(options);
  }

  void save(const NamedOutput& to) {
    without_gil(
        [&] { archive_ ? convert(*archive_, to.output, options_) : keg::save(to.output, tree_, options_); });
  }

  // Drops all but the memory.
  void clear() {
    without_gil([&] {
      tree_ = {};
      archive_.reset();
      options_ = {};
    });
  }

  void free() {
    without_gil([&] { memory_ = {}; });
  }

  [[nodiscard]] std::uint64_t capacity() const { return memory_.byte_size(); }

 private:
  void reserve(std::uint64_t size) {
    if (size <= capacity()) return;
    memory_ = {};
    memory_ = Tensor::empty(DType::kU8, {static_cast<std::int64_t>(size)});
  }

  void replace_with_copies(const std::vector<Value*>& places, int threads) {
    constexpr std::uint64_t kAlignment = 64;
    std::unordered_map<Tensor, std::uint64_t, Tied, Tied> offset_of(places.size());
    std::vector<std::pair<std::uint64_t, bool>> offsets;
    std::uint64_t size = 0;
    for (const Value* place : places) {
      const auto [entry, is_first] = offset_of.try_emplace(place->as_tensor(), size);
      offsets.emplace_back(entry->second, is_first);
      const std::uint64_t room = (place->as_tensor().byte_size() + kAlignment - 1) / kAlignment * kAlignment;
      if (is_first && __builtin_add_overflow(size, room, &size)) throw std::bad_alloc();
    }

    reserve(size);
    const auto owner = std::make_shared<const Tensor>(memory_);
    List originals;
    List copies;
    for (std::size_t i = 0; i < places.size(); ++i) {
      const auto [offset, is_first] = offsets[i];
      Tensor original = places[i]->as_tensor();
      *places[i] = Tensor::share(owner, memory_.data() + offset, original.dtype(), original.shape())
                       .with_attributes(original.attributes())
                       .as_copy_of(original);
      if (!is_first) continue;
      originals.emplace_back(std::move(original));
      copies.push_back(*places[i]);
    }
    read_into(std::move(originals), std::move(copies),
              {.threads = threads, .cancelled = check_signals, .check_first = false});
  }

  Tensor memory_;
  std::optional<Archive> archive_;  // if the tree is all of one, and needs no copies
  Value tree_;
  WriteOptions options_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def(nb::init<>())
      .def("take", &Snapshot::take, "obj"_a.none(), "options"_a.none(), "file"_a, "archive"_a.none())
      .def("save", &Snapshot::save)
      .def("clear", &Snapshot::clear)
      .def("free", &Snapshot::free)
      .def_prop_ro("capacity", &Snapshot::capacity);
}

}  // namespace keg::python
