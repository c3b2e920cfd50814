#include "tensorkeg/follower.hpp"

#include "module.hpp"
#include "options.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

// `choose` gives a start and a stop for each of the leading dimensions.
auto to_slices(nb::object choose) {
  return [choose = share(std::move(choose))](const std::string& name, const Shape& shape) {
    const GilHeld gil;
    std::vector<Slice> slices;
    for (const nb::handle ends :
         invoke(choose.get(), from_text(name), to_python(Value::tuple(List(shape.begin(), shape.end())))))
      slices.push_back({nb::cast<std::int64_t>(ends[0]), nb::cast<std::int64_t>(ends[1])});
    return slices;
  };
}

// _follower.py lets one thread in at a time.
class OpenFollower {
 public:
  OpenFollower(const Location& series, nb::handle into, nb::handle branch, nb::handle names,
               nb::object slices, nb::handle given)
      : name_(series.name()) {
    const ReadOptions reading = to_read_options(given);
    destination_ = to_destination(into, name_, reading.limits);
    static_cast<void>(to_value(into, name_, reading.limits, &storages_));
    FollowOptions options{.into = destination_.tree,
                          .branch = to_text(branch),
                          .threads = reading.threads,
                          .limits = reading.limits,
                          .cancelled = reading.cancelled};
    for (const nb::handle name : names) options.names.push_back(to_text(name));
    if (!slices.is_none()) options.slices = to_slices(std::move(slices));
    follower_.emplace(series, std::move(options));
  }

  nb::object prepare(std::int64_t milliseconds) {
    storages_.check(name_);
    const auto step =
        without_gil([&] { return follower().prepare(std::chrono::milliseconds(milliseconds)); });
    is_prepared_ = step.has_value();
    return step ? nb::cast(*step) : nb::none();
  }

  void commit() {
    storages_.check(name_);
    const bool changes = std::exchange(is_prepared_, false);
    without_gil([&] { follower().commit(); });
    if (changes) destination_.finish();
  }

  Follower& follower() { return follower_.value(); }

 private:
  std::string name_;
  Destination destination_;
  Storages storages_;
  std::optional<Follower> follower_;
  bool is_prepared_ = false;
};

}  // namespace

void bind_follower(nb::module_& module) {
  nb::class_<Changes>(module, "Changes")
      .def("__len__", &Changes::size)
      .def(
          "at",
          [](const Changes& self, std::size_t number, nb::handle framework) {
            const Change change = without_gil([&] { return self.at(number); });
            return to_python(Value::tuple({change.name, change.indices, change.values}),
                             {.framework = to_framework(framework)});
          },
          "number"_a, "framework"_a.none());
  nb::class_<OpenFollower>(module, "Follower")
      .def(nb::init<const Location&, nb::handle, nb::handle, nb::handle, nb::object, nb::handle>(),
           "series"_a, "into"_a.none(), "branch"_a, "names"_a, "slices"_a.none(), "options"_a)
      .def("prepare", &OpenFollower::prepare)
      .def("commit", &OpenFollower::commit)
      .def("changes", [](OpenFollower& self) { return self.follower().changes(); })
      .def_prop_ro("step", [](OpenFollower& self) {
        const std::optional<std::int64_t> step = self.follower().step();
        return step ? nb::cast(*step) : nb::none();
      });
}

}  // namespace keg::python
