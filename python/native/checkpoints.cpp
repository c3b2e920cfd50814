#include "tensorkeg/checkpoints.hpp"

#include "cuda.hpp"
#include "errors.hpp"
#include "module.hpp"
#include "options.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

Ranks to_ranks(nb::handle rank, nb::object all_gather) {
  if (all_gather.is_none()) return {};
  return {nb::cast<unsigned>(rank), [gather = share(std::move(all_gather))](const Bytes& own) {
            const GilHeld gil;
            std::vector<Bytes> all;
            for (const nb::handle one : invoke(gather.get(), nb::bytes(own.data(), own.size()))) {
              const auto bytes = nb::borrow<nb::bytes>(one);
              const auto* data = static_cast<const std::byte*>(bytes.data());
              all.emplace_back(data, data + bytes.size());
            }
            return all;
          }};
}

std::function<bool(std::int64_t)> to_predicate(nb::object function) {
  if (function.is_none()) return {};
  return [function = share(std::move(function))](std::int64_t step) {
    const GilHeld gil;
    return static_cast<bool>(nb::bool_(invoke(function.get(), step)));
  };
}

CheckpointOptions to_checkpoint_options(nb::handle policy, nb::handle write, Ranks ranks) {
  const auto count = [&](const char* name) { return nb::cast<std::int64_t>(policy.attr(name)); };
  return {.keep_last = count("keep_last"),
          .keep_every = count("keep_every"),
          .keep_best = count("keep_best"),
          .keep_if = to_predicate(policy.attr("keep_if")),
          .best_by = to_text(policy.attr("best_by")),
          .best_mode = nb::cast<bool>(policy.attr("is_max")) ? Best::kMax : Best::kMin,
          .full_every = count("full_every"),
          .write = to_write_options(write),
          .ranks = std::move(ranks)};
}

Metrics to_metrics(const nb::dict& given) {
  Metrics metrics;
  for (const auto [name, value] : given) metrics[to_text(name)] = nb::cast<double>(value);
  return metrics;
}

std::optional<std::int64_t> to_step(nb::handle step) {
  return step.is_none() ? std::nullopt : std::optional(nb::cast<std::int64_t>(step));
}

nb::object from_step(std::optional<std::int64_t> step) { return step ? nb::cast(*step) : nb::none(); }

nb::object file_of(const Location& step) { return from_text(step.key().substr(step.key().rfind('/') + 1)); }

// One rank's pieces, converted while torch can still tell the other ranks of a failure.
struct ConvertedPieces {
  std::vector<Piece> pieces;
};

class OpenSeries {
 public:
  OpenSeries(const Location& folder, nb::handle policy, nb::handle write, nb::handle rank,
             nb::object all_gather)
      : name_(folder.name()),
        series_(std::in_place, folder,
                to_checkpoint_options(policy, write, to_ranks(rank, std::move(all_gather)))) {}
  OpenSeries(const OpenSeries&) = delete;
  OpenSeries& operator=(const OpenSeries&) = delete;
  // A save that is under way may need the GIL.
  ~OpenSeries() {
    without_gil([&] { series_.reset(); });
  }

  template <class Call>
  auto call(const Call& method) {
    return without_gil([&] { return std::invoke(method, series_.value()); });
  }

  void save(std::int64_t step, nb::handle object, const nb::dict& given_metrics, nb::handle given) {
    const WriteOptions options = to_write_options(given);
    const Metrics metrics = to_metrics(given_metrics);
    if (nb::isinstance<ConvertedPieces>(object)) {
      const std::vector<Piece> pieces = std::move(nb::cast<ConvertedPieces&>(object).pieces);
      return call([&](Checkpoints& series) { series.save_pieces(step, pieces, metrics, options); });
    }
    const Value state = to_saved(object, name_, options.limits, given);
    call([&](Checkpoints& series) { series.save(step, state, metrics, options); });
  }

  void reserve(nb::handle object, nb::handle given) {
    Value state = List();
    if (nb::isinstance<ConvertedPieces>(object)) {
      for (const Piece& piece : nb::cast<ConvertedPieces&>(object).pieces)
        state.as_list().push_back(piece.value);
    } else {
      state = to_saved(object, name_, to_limits(given.attr("limits")), given);
    }
    call([&](Checkpoints& series) { series.reserve(state); });
  }

  // The step, its state unless `restore` is given, and the errors of those that were passed over.
  nb::tuple resume(nb::handle restore, nb::handle given, nb::handle framework, nb::object device) {
    ReadOptions options = to_read_options(given);
    ArrayOptions target{.framework = to_framework(framework), .device = std::move(device), .file = name_};
    const cuda::Arrays on_device(options, target);
    const auto in_python = [&](const Location& step) {
      const GilHeld gil;
      invoke(restore, file_of(step));
    };
    const bool loads = restore.is_none();
    const Resumed resumed = call([&](Checkpoints& series) {
      return loads ? series.resume(options) : series.resume_with(in_python, options);
    });
    nb::list passed_over;
    for (const Error& error : resumed.passed_over) passed_over.append(to_exception(error));
    return nb::make_tuple(from_step(resumed.step), to_python(resumed.state, target), passed_over);
  }

  nb::object load(nb::handle given_step, nb::handle given, nb::handle framework, nb::object device) {
    ReadOptions options = to_read_options(given);
    ArrayOptions target{.framework = to_framework(framework), .device = std::move(device), .file = name_};
    const cuda::Arrays on_device(options, target);
    const std::optional<std::int64_t> step = to_step(given_step);
    return to_python(call([&](Checkpoints& series) { return series.load(step, options); }), target);
  }

 private:
  std::string name_;
  std::optional<Checkpoints> series_;
};

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<ConvertedPieces>(module, "Pieces")
      .def("__init__", [](ConvertedPieces* self, nb::handle pieces, nb::handle folder, nb::handle given) {
        new (self)
            ConvertedPieces{to_pieces(pieces, to_text(folder), to_limits(given.attr("limits")), given)};
      });
  nb::class_<OpenSeries>(module, "Checkpoints")
      .def(nb::init<const Location&, nb::handle, nb::handle, nb::handle, nb::object>(), "folder"_a,
           "policy"_a, "options"_a, "rank"_a, "all_gather"_a.none())
      .def("save", &OpenSeries::save, "step"_a, "obj"_a.none(), "metrics"_a, "options"_a)
      .def("reserve", &OpenSeries::reserve, "obj"_a.none(), "options"_a)
      .def("resume", &OpenSeries::resume, "restore"_a.none(), "options"_a, "framework"_a.none(),
           "device"_a.none())
      .def("load", &OpenSeries::load, "step"_a.none(), "options"_a, "framework"_a.none(), "device"_a.none())
      .def("wait", [](OpenSeries& self) { self.call(&Checkpoints::wait); })
      .def("close", [](OpenSeries& self) { self.call(&Checkpoints::close); })
      .def("raise_failure",
           [](OpenSeries& self) {
             if (const std::exception_ptr failure = self.call(&Checkpoints::failure)) {
               // Raising one of Python's own exceptions would use it up.
               try {
                 std::rethrow_exception(failure);
               } catch (const nb::python_error& error) {
                 throw Error(Code::kIo, printable(to_text(nb::repr(error.value()))));
               }
             }
           })
      .def("rewind", [](OpenSeries& self,
                        std::int64_t step) { self.call([&](Checkpoints& series) { series.rewind(step); }); })
      .def("steps",
           [](OpenSeries& self) {
             const std::vector<std::int64_t> steps = self.call(&Checkpoints::steps);
             return to_python(List(steps.begin(), steps.end()));
           })
      .def("best", [](OpenSeries& self) { return from_step(self.call(&Checkpoints::best)); })
      .def(
          "file",
          [](OpenSeries& self, nb::handle given) {
            const std::optional<std::int64_t> step = to_step(given);
            return file_of(self.call([&](Checkpoints& series) { return series.path(step); }));
          },
          "step"_a.none());
}

}  // namespace keg::python
