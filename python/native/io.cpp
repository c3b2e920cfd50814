#include "io.hpp"

#include <algorithm>
#include <istream>

#include "functions.hpp"
#include "module.hpp"
#include "tensorkeg/error.hpp"

namespace keg::python {
namespace {

// It has no buffer, so it takes nothing that belongs to whatever follows in the stream. The library reads a
// stream by `sgetn` alone.
class FunctionStream final : public std::streambuf {
 public:
  explicit FunctionStream(nb::object read) : read_(share(std::move(read))) {}
  std::istream& stream() { return stream_; }

 protected:
  std::streamsize xsgetn(char* out, std::streamsize size) override {
    std::streamsize total = 0;
    while (total < size) {
      const std::size_t done = lend(read_, out + total, size - total, PyBUF_WRITE);
      if (done == 0) break;
      total += static_cast<std::streamsize>(done);
    }
    return total;
  }

 private:
  SharedObject read_;
  std::istream stream_{this};
};

}  // namespace

Input buffer_input(nb::handle buffer) {
  if (PyObject_CheckBuffer(buffer.ptr()) == 0) {
    throw Error(Code::kUnsupported,
                printable("expected bytes or another buffer, not " + to_text(buffer.type().attr("__name__")) +
                          ": for a path or a file object, use load"));
  }
  nb::object holder =
      PyBytes_CheckExact(buffer.ptr()) ? nb::borrow(buffer) : checked(PyMemoryView_FromObject(buffer.ptr()));
  Py_buffer view;
  if (PyObject_GetBuffer(holder.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::span bytes(static_cast<const std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return {bytes, share(std::move(holder))};
}

void BytesSink::write(std::span<const std::byte> bytes) {
  if (bytes.size() > room_.size() - written_) {
    const GilHeld gil;
    const nb::object old = whole_;
    const std::span<const std::byte> so_far = room_.first(written_);
    room_ = offer_memory(std::max<std::uint64_t>(guess_, 2 * (written_ + bytes.size())));
    std::copy(so_far.begin(), so_far.end(), room_.begin());
  }
  std::copy(bytes.begin(), bytes.end(), room_.subspan(written_).begin());
  written_ += bytes.size();
}

std::span<std::byte> BytesSink::offer_memory(std::uint64_t size) {
  const GilHeld gil;
  whole_ = checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  const std::span memory(reinterpret_cast<std::byte*>(PyBytes_AS_STRING(whole_.ptr())), size);
  prefer_huge_pages(memory);
  return memory;
}

nb::object BytesSink::take() {
  if (!whole_.is_valid()) return nb::bytes("", 0);
  PyObject* bytes = whole_.release().ptr();
  if (written_ != 0) _PyBytes_Resize(&bytes, static_cast<Py_ssize_t>(written_));
  return checked(bytes);
}

void bind_io(nb::module_& module) {
  nb::class_<NamedInput>(module, "Input")
      .def_static("at", [](const Location& location) { return NamedInput{location, location.name()}; })
      .def_static("descriptor",
                  [](int fd, const nb::bytes& name) {
                    return NamedInput{{Descriptor{fd}, to_name(name)}, to_name(name)};
                  })
      .def_static("source",
                  [](nb::object read_at, std::uint64_t size, bool thread_safe, const nb::bytes& name) {
                    auto source = std::make_shared<FunctionSource>(std::move(read_at), size, thread_safe,
                                                                   to_name(name));
                    return NamedInput{{std::move(source), to_name(name)}, to_name(name)};
                  })
      .def_static("stream",
                  [](nb::object read, const nb::bytes& name) {
                    const auto stream = std::make_shared<FunctionStream>(std::move(read));
                    return NamedInput{{stream->stream(), to_name(name)}, to_name(name), stream};
                  })
      .def_prop_ro("name", [](const NamedInput& input) { return from_text(input.name); });

  nb::class_<NamedOutput>(module, "Output")
      .def_static("at", [](const Location& location) { return NamedOutput{location, location.name()}; })
      .def_static("sink", [](nb::object write, const nb::bytes& name) {
        const auto sink = std::make_shared<FunctionSink>(std::move(write), to_name(name));
        return NamedOutput{{*sink, to_name(name)}, to_name(name), sink};
      });
}

}  // namespace keg::python
