#pragma once

#include "support.hpp"
#include "tensorkeg/store.hpp"

// A Source and a Sink that call Python functions.
namespace keg::python {

// Lends memory to a Python function for one call, and returns how many of its bytes the function dealt with.
// Any thread may call it.
template <class... Arguments>
std::size_t lend(const SharedObject& function, const void* data, std::size_t size, int access,
                 Arguments... arguments) {
  const GilHeld gil;
  const nb::object view = checked(PyMemoryView_FromMemory(static_cast<char*>(const_cast<void*>(data)),
                                                          static_cast<Py_ssize_t>(size), access));
  nb::object count;
  try {
    count = invoke(function.get(), view, arguments...);
  } catch (const nb::python_error&) {
    // The traceback holds the view.
    view.attr("release")();
    throw;
  }
  view.attr("release")();
  // A signal cuts a write short, and the next might wait for ever.
  run_signal_handlers();
  std::size_t done = 0;
  if (!nb::try_cast(count, done) || done > size) {
    throw Error(Code::kIo, printable("a file object was asked to move " + std::to_string(size) +
                                     " bytes, and answered " + to_text(nb::repr(count))));
  }
  return done;
}

class FunctionSource : public Source {
 public:
  FunctionSource(nb::object read_at, std::uint64_t size, bool thread_safe, std::string name)
      : read_at_(share(std::move(read_at))), size_(size), thread_safe_(thread_safe), name_(std::move(name)) {}

  std::uint64_t size() override { return size_; }
  [[nodiscard]] bool is_thread_safe() const override { return thread_safe_; }

  void read(std::uint64_t offset, std::span<std::byte> out) override {
    while (!out.empty()) {
      const std::size_t done = lend(read_at_, out.data(), out.size(), PyBUF_WRITE, offset);
      if (done == 0) {
        throw Error(Code::kTruncated, printable(name_) + ": expected " + std::to_string(size_) +
                                          " bytes, but there are none at offset " + std::to_string(offset));
      }
      offset += done;
      out = out.subspan(done);
    }
  }

 private:
  SharedObject read_at_;
  std::uint64_t size_;
  bool thread_safe_;
  std::string name_;
};

class FunctionSink final : public Sink {
 public:
  FunctionSink(nb::object write, std::string name)
      : write_(share(std::move(write))), name_(std::move(name)) {}

  void write(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const std::size_t done = lend(write_, bytes.data(), bytes.size(), PyBUF_READ);
      if (done == 0) throw Error(Code::kIo, printable(name_) + ": the file object takes no more bytes");
      bytes = bytes.subspan(done);
    }
  }

 private:
  SharedObject write_;
  std::string name_;
};

}  // namespace keg::python
