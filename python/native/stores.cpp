#include <exception>

#include "functions.hpp"
#include "module.hpp"
#include "tensorkeg/s3.hpp"
#include "tensorkeg/tasks.hpp"

// Locations, and the Store that _fsspec.py implements.
namespace keg::python {
namespace {

constinit Imported given_up("tensorkeg._fsspec", "GivenUp");
constinit Imported pause_after("tensorkeg._fsspec", "pause_after");

// Runs Python code. What it raises is retried if it may pass, and otherwise reaches the caller as it is.
template <class Call>
auto in_python(const Call& call) {
  const GilHeld gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    // If that is why it gave up, the call's first failure is the one to report.
    if (error.matches(*given_up)) without_gil(check_cancelled);
    const nb::object seconds = invoke(*pause_after, error.value());
    if (seconds.is_none()) throw;
    std::throw_with_nested(TryAgain("", 0, std::chrono::seconds(nb::cast<int>(seconds))));
  }
}

class PythonObject final : public FunctionSource {
 public:
  explicit PythonObject(nb::handle object)
      : FunctionSource(object.attr("read_at"), nb::cast<std::uint64_t>(object.attr("size")),
                       nb::cast<bool>(object.attr("is_thread_safe")), to_text(object.attr("name"))),
        version_(to_text(object.attr("version"))) {}

  void read(std::uint64_t offset, std::span<std::byte> out) override {
    in_python([&] { FunctionSource::read(offset, out); });
  }
  [[nodiscard]] std::string version_tag() const override { return version_; }

 private:
  std::string version_;
};

class PythonUpload final : public Upload {
 public:
  explicit PythonUpload(const nb::object& upload)
      : upload_(share(upload)), sink_(upload.attr("write"), to_text(upload.attr("name"))) {}
  PythonUpload(const PythonUpload&) = delete;
  PythonUpload& operator=(const PythonUpload&) = delete;
  ~PythonUpload() override {
    const GilHeld gil;
    // The save has its own failure to report.
    Py_XDECREF(PyObject_CallMethod(upload_.get(), "abandon", nullptr));
    PyErr_Clear();
  }

  void write(std::span<const std::byte> bytes) override { sink_.write(bytes); }
  void commit() override {
    const GilHeld gil;
    invoke(nb::handle(upload_.get()).attr("commit"));
  }

 private:
  SharedObject upload_;
  FunctionSink sink_;
};

class PythonStore final : public Store {
 public:
  explicit PythonStore(nb::object store) : store_(share(std::move(store))) {}

  std::shared_ptr<Source> open(const std::string& key) override {
    return in_python([&] {
      const nb::object object = call("open", key);
      return object.is_none() ? nullptr : std::make_shared<PythonObject>(object);
    });
  }

  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& options) override {
    const GilHeld gil;
    return std::make_unique<PythonUpload>(call("create", key, options.atomic));
  }

  std::vector<Entry> list(const std::string& folder) override {
    return in_python([&] {
      std::vector<Entry> entries;
      for (const nb::handle entry : call("list", folder))
        entries.push_back({to_text(entry[0]), nb::cast<bool>(entry[1])});
      return entries;
    });
  }

  void remove(const std::string& key) override {
    const GilHeld gil;
    const nb::object failure = call("remove", key);
    if (!failure.is_none()) throw Error(Code::kIo, printable(to_text(failure)));
  }

  void make_folder(const std::string& folder, bool /*durable*/) override {
    const GilHeld gil;
    call("make_folder", folder);
  }

 private:
  template <class... Arguments>
  nb::object call(const char* method, const std::string& key, Arguments... arguments) const {
    return invoke(nb::handle(store_.get()).attr(method), from_text(key), arguments...);
  }

  SharedObject store_;
};

Location s3_with_fallback(const nb::bytes& url, nb::object find_keys) {
  const auto last = std::make_shared<std::optional<S3Credentials>>();
  const auto credentials = [find = share(std::move(find_keys)), last] {
    // An upload that is still open at exit has to be aborted.
    if (!nb::is_alive() || Py_IsInitialized() == 0) return *last;
    const GilHeld gil;
    const nb::object keys = invoke(find.get());
    last->reset();
    if (!keys.is_none()) *last = {to_text(keys[0]), to_text(keys[1]), to_text(keys[2])};
    return *last;
  };
  return s3_location(to_name(url), {.credentials = credentials, .credentials_come_last = true});
}

}  // namespace

void bind_stores(nb::module_& module) {
  module.def("is_cancelled", [] {
    const GilReleased released;
    try {
      check_cancelled();
      return false;
    } catch (...) {
      return true;
    }
  });
  nb::class_<Location>(module, "Location")
      .def_static("path",
                  [](const nb::bytes& path) { return Location(Location::local_store(), to_name(path)); })
      .def_static("url", [](const nb::bytes& url) { return Location(to_name(url)); })
      .def_static("s3", s3_with_fallback)
      .def_static("in_store",
                  [](nb::object store, nb::handle key, nb::handle name) {
                    return Location(std::make_shared<PythonStore>(std::move(store)), to_text(key),
                                    to_text(name));
                  })
      .def("read",
           [](const Location& self) -> nb::object {
             const std::optional<std::string> text = without_gil([&] { return self.read(); });
             if (!text) return nb::none();
             return nb::bytes(text->data(), text->size());
           })
      .def_static("name_of", [](nb::handle url) { return from_text(Location::name_of(to_text(url))); });
}

}  // namespace keg::python
