#include "options.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <limits>

#include "cuda.hpp"
#include "tensorkeg/error.hpp"

namespace keg::python {
namespace {

// Taking the GIL from a busy thread costs up to 5 ms, so callbacks take it seldom.
constexpr std::int64_t kPauseMilliseconds = 50;

// The coarse clock is several times cheaper to read, which shows in the smallest calls.
bool is_due(std::int64_t& last) {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const std::int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now - last < kPauseMilliseconds) return false;
  last = now;
  return true;
}

bool flag(nb::handle options, const char* name) {
  const int truth = PyObject_IsTrue(nb::getattr(options, name).ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

template <class T>
T field(nb::handle options, const char* name) {
  const nb::object given = nb::getattr(options, name);
  T value{};
  if (!nb::try_cast(given, value)) {
    std::string wanted = "a str";
    if constexpr (std::is_integral_v<T>)
      wanted = "an int from 0 to " + std::to_string(std::numeric_limits<T>::max());
    throw Error(Code::kInvalidArgument, printable(std::string("the option ") + name + " must be " + wanted +
                                                  ", not " + to_text(nb::repr(given))));
  }
  return value;
}

ProgressCallback to_progress(nb::object function) {
  if (function.is_none()) return {};
  return [function = share(std::move(function)), last = std::int64_t{0}](std::uint64_t done,
                                                                         std::uint64_t total) mutable {
    if (!is_due(last) && done != total) return;
    const GilHeld gil;
    try {
      invoke(function.get(), done, total);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_KeyboardInterrupt)) throw;
      // Left to check_signals, which is not asked while a delta is half applied.
      PyErr_SetInterrupt();
    }
  };
}

template <class Options>
void take_shared_fields(nb::handle given, Options& options) {
  options.limits = to_limits(given.attr("limits"));
  if (!given.attr("format").is_none()) options.format = to_text(field<nb::str>(given, "format"));
  if (!given.attr("threads").is_none()) options.threads = field<int>(given, "threads");
  if (!given.attr("memory_budget").is_none())
    options.memory_budget = std::max<std::uint64_t>(field<std::uint64_t>(given, "memory_budget"), 1);
  options.base = to_value(given.attr("base"), "base", options.limits);
  options.progress = to_progress(given.attr("progress"));
}

std::vector<std::string> to_texts(nb::handle texts) {
  std::vector<std::string> result;
  for (const nb::handle text : texts) result.push_back(to_text(text));
  return result;
}

TransformCallback to_transform(nb::object function, Framework framework, const Limits& limits) {
  return [function = share(std::move(function)), framework, limits](const std::string& name, Tensor tensor) {
    const GilHeld gil;
    const std::string where = "tensor \"" + name + "\"";
    const nb::object array = to_python(std::exchange(tensor, {}), {.framework = framework, .file = where});
    Value result =
        to_value(invoke(function.get(), from_text(name), array), "the transform of " + where, limits);
    // The function may use its arrays again, and torch may move their memory.
    for_each_leaf(result, [](const Path&, const Value& leaf) {
      if (!leaf.is_tensor()) return;
      const Tensor& made = leaf.as_tensor();
      const_cast<Value&>(leaf) = made.device().type == Device::kCpu ? made.clone() : cuda::to_host(made);
    });
    return result;
  };
}

// From the `Edits` of _edits.py, which has checked their types.
void take_edits(nb::handle edits, ReadOptions& options) {
  options.select = to_texts(edits.attr("select"));
  options.exclude = to_texts(edits.attr("exclude"));
  for (const nb::handle rule : edits.attr("prefixes"))
    options.rename.emplace_back(to_text(rule[0]), to_text(rule[1]));
  if (nb::object function = edits.attr("rename"); !function.is_none()) {
    options.rename_with = [function = share(std::move(function))](const std::string& name) {
      const GilHeld gil;
      return to_text(invoke(function.get(), from_text(name)));
    };
  }
  if (!edits.attr("dtype").is_none()) options.dtype = DType::from_name(to_text(edits.attr("dtype"))).value();
  if (!edits.attr("transform").is_none())
    options.transform =
        to_transform(edits.attr("transform"), to_framework(edits.attr("framework")), options.limits);
}

Compression to_compression(nb::handle name) {
  if (name.is_none()) return Compression::kNone;
  if (name.equal(nb::str("auto"))) return Compression::kAuto;
  if (name.equal(nb::str("zstd"))) return Compression::kZstd;
  throw Error(Code::kInvalidArgument,
              printable(R"(compression must be None, "auto" or "zstd", not )" + to_text(nb::repr(name))));
}

Deltas to_deltas(nb::handle name) {
  if (name.equal(nb::str("smallest"))) return Deltas::kSmallest;
  if (name.equal(nb::str("overwrite"))) return Deltas::kOverwrite;
  throw Error(Code::kInvalidArgument,
              printable(R"(deltas must be "smallest" or "overwrite", not )" + to_text(nb::repr(name))));
}

}  // namespace

Limits to_limits(nb::handle limits) {
  if (limits.is_none()) return {};
  return {field<std::uint32_t>(limits, "max_depth"), field<std::uint64_t>(limits, "max_entries"),
          field<std::uint64_t>(limits, "max_header_bytes"),
          field<std::uint64_t>(limits, "max_inflated_bytes")};
}

bool check_signals() {
  thread_local std::int64_t last = 0;
  // Python runs its handlers on the main thread only.
  if (!is_due(last) || ::syscall(SYS_gettid) != ::getpid()) return false;
  const GilHeld gil;
  run_signal_handlers();
  return false;
}

ReadOptions to_read_options(nb::handle given) {
  ReadOptions options{.cancelled = check_signals};
  if (given.is_none()) return options;
  take_shared_fields(given, options);
  options.verify = flag(given, "verify");
  options.check_first = flag(given, "check_first");
  options.mmap = flag(given, "mmap");
  options.cast = flag(given, "cast");
  if (const nb::object edits = given.attr("edits"); !edits.is_none()) take_edits(edits, options);
  return options;
}

WriteOptions to_write_options(nb::handle given) {
  WriteOptions options{.cancelled = check_signals};
  if (given.is_none()) return options;
  take_shared_fields(given, options);
  options.metadata = to_value(given.attr("metadata"), "metadata", options.limits);
  options.compression = to_compression(given.attr("compression"));
  options.deltas = to_deltas(given.attr("deltas"));
  options.checksum = flag(given, "checksum");
  options.durable = flag(given, "durable");
  options.atomic = flag(given, "atomic");
  options.drop_unsupported = flag(given, "drop_unsupported");
  if (const nb::object size = given.attr("max_shard_size"); !size.is_none())
    options.max_shard_size = parse_size(to_text(nb::str(size)));
  return options;
}

}  // namespace keg::python
