#include "storages.hpp"

#include <algorithm>

#include "arrays.hpp"
#include "convert.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/error.hpp"

namespace keg::python {

void Storages::keep_those_under(std::span<const std::span<const std::byte>> buffers) {
  if (seen_.empty()) return;
  std::vector<const std::byte*> starts;
  starts.reserve(buffers.size());
  for (const std::span<const std::byte> buffer : buffers) starts.push_back(buffer.data());
  std::ranges::sort(starts);
  std::erase_if(seen_, [&](const Seen& seen) {
    const auto start = std::ranges::lower_bound(starts, seen.begin);
    return start == starts.end() || *start >= seen.begin + seen.size;
  });
}

void Storages::check(std::string_view file) const {
  if (std::ranges::all_of(seen_, torch::is_in_place)) return;
  throw Error(
      Code::kInvalidArgument,
      (file.empty() ? "" : printable(file) + ": ") +
          "torch has moved or freed the memory of a tensor, as share_memory_ and resize_ do, since it was "
          "given as a base, to a Follower or in a Message. Give it again");
}

void bind_storages(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Held>(module, "Held")
      .def(
          "__init__",
          [](Held* self, nb::handle object, nb::handle limits, const Held* needs) {
            Held held;
            held.tree = to_value(object, "base", to_limits(limits), &held.storages);
            if (needs != nullptr) held.storages.add(needs->storages);
            new (self) Held(std::move(held));
          },
          "obj"_a.none(), "limits"_a.none() = nb::none(), "needs"_a.none() = nb::none())
      .def("__bool__", [](const Held& self) { return !self.storages.empty(); })
      .def("check", [](const Held& self, nb::handle file) { self.storages.check(to_text(file)); });
}

}  // namespace keg::python
