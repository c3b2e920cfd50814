#include "cuda.hpp"
#include "io.hpp"
#include "module.hpp"
#include "options.hpp"
#include "tensorkeg/channel.hpp"

namespace keg::python {
namespace {

using nb::literals::operator""_a;

// NumPy's scalars are values to Python, but a header does not have their values yet.
void unwrap_scalars(Value& value) {
  const Value::Kind kind = value.kind();
  if (kind == Value::Kind::kRecord && value.as_record().type == "numpy.scalar") {
    value = Value(value.as_record().value);
  } else if (kind == Value::Kind::kRecord) {
    unwrap_scalars(value.as_record().value);
  } else if (kind == Value::Kind::kMap) {
    for (Entry& entry : value.as_map()) unwrap_scalars(entry.value);
  } else if (kind == Value::Kind::kList || kind == Value::Kind::kTuple) {
    for (Value& item : value.as_list()) unwrap_scalars(item);
  }
}

// Runs `receive` without the GIL, with the options of a `Receiving` from _messages.py.
template <class Receive>
nb::object receive_object(nb::handle given, const Receive& receive) {
  ReceiveOptions options{.read = to_read_options(given.attr("options"))};
  // After Ctrl-C the rest of the message would be waited for. The transport looks for it instead.
  options.read.cancelled = {};
  if (const nb::object most = given.attr("max_bytes"); !most.is_none()) {
    options.max_bytes = nb::cast<std::uint64_t>(most);
  }
  const Limits& limits = options.read.limits;
  options.like = to_value(given.attr("like"), "like", limits);
  Destination destination = to_destination(given.attr("into"), "into", limits);
  options.into = destination.tree;
  ArrayOptions target{.framework = to_framework(given.attr("framework")), .device = given.attr("device")};
  cuda::Arrays on_device(options.read, target);

  const nb::object on_header = given.attr("on_header");
  if (!on_header.is_none()) {
    options.on_header = [&](Value tree, const Value& metadata) {
      unwrap_scalars(tree);
      const GilHeld gil;
      const nb::object chosen = invoke(
          on_header, to_python(tree, {.framework = target.framework, .wrap_lazy = given.attr("wrap_lazy")}),
          metadata.is_null() ? nb::dict() : to_python(metadata));
      if (chosen.is_none()) return Value();
      destination = to_destination(chosen, "on_header", limits);
      return destination.tree;
    };
  }
  const Value tree = without_gil([&] { return receive(options); });
  destination.finish();
  on_device.add(destination);
  return to_python(tree, target);
}

// Lends blocks to a Python function, which keeps none. They are writable, since torch has no other tensors.
auto lending_to(nb::handle function) {
  return [function](std::span<const std::byte> block) {
    const GilHeld gil;
    invoke(function,
           checked(PyMemoryView_FromMemory(reinterpret_cast<char*>(const_cast<std::byte*>(block.data())),
                                           std::ssize(block), PyBUF_WRITE)));
  };
}

// The bytes of a contiguous memoryview.
std::span<std::byte> bytes_of(nb::handle view) {
  if (!PyMemoryView_Check(view.ptr())) throw nb::type_error("expected a memoryview");
  const Py_buffer* buffer = PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(buffer, 'C') == 0) {
    throw Error(Code::kInvalidArgument, "a buffer must be contiguous");
  }
  return {static_cast<std::byte*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
}

nb::object decode(const nb::tuple& views, nb::handle given, nb::handle framework, nb::handle device) {
  ReadOptions options = to_read_options(given);
  ArrayOptions target{.framework = to_framework(framework), .device = nb::borrow(device)};
  const cuda::Arrays on_device(options, target);
  std::vector<std::span<std::byte>> buffers;
  bool writable = true;
  for (const nb::handle view : views) {
    buffers.push_back(bytes_of(view));
    writable = writable && PyMemoryView_GET_BUFFER(view.ptr())->readonly == 0;
  }
  const SharedObject owner = share(views);
  const Value tree = without_gil([&] {
    if (writable) return decode_message(buffers, owner, options);
    return decode_message(std::vector<std::span<const std::byte>>(buffers.begin(), buffers.end()), owner,
                          options);
  });
  return to_python(tree, target);
}

struct HeldMessage {
  [[nodiscard]] const Message& get() const {
    storages.check();
    return message;
  }

  Message message;
  Storages storages;
};

// One of a message's buffers, for a memoryview to refer to.
struct Part {
  std::shared_ptr<const Message> message;
  std::span<const std::byte> bytes;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const std::span<const std::byte> bytes = nb::inst_ptr<Part>(self)->bytes;
    return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(bytes.data()), std::ssize(bytes), 1, flags);
  }
};

void bind_message(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Part::get_buffer)},
                                       {0, nullptr}};
  const nb::class_<Part> part(module, "MessagePart", nb::type_slots(kSlots));
  nb::class_<HeldMessage>(module, "Message")
      .def(
          "__init__",
          [](HeldMessage* self, nb::handle object, nb::handle given) {
            const WriteOptions options = to_write_options(given);
            Storages storages;
            const Value tree = to_saved(object, {}, options.limits, given, &storages);
            Message message = without_gil([&] { return Message(tree, options); });
            storages.keep_those_under(message.buffers());
            new (self) HeldMessage{std::move(message), std::move(storages)};
          },
          "obj"_a.none(), "options"_a.none())
      .def_prop_ro("size", [](const HeldMessage& self) { return self.message.size(); })
      .def("buffers",
           [](const HeldMessage& self) {
             const auto kept = std::make_shared<const Message>(self.get());
             nb::list views;
             for (const std::span<const std::byte> bytes : kept->buffers()) {
               views.append(checked(PyMemoryView_FromObject(nb::cast(Part{kept, bytes}).ptr())));
             }
             return views;
           })
      .def("to_bytes",
           [](const HeldMessage& self) {
             const Message& message = self.get();
             BytesSink sink(0);
             without_gil([&] { message.copy_to(sink.offer_memory(message.size())); });
             return sink.take();
           })
      .def("send_blocks", [](const HeldMessage& self, nb::handle send) {
        const Message& message = self.get();
        without_gil([&] { send_blocks(message, lending_to(send)); });
      });
  module.def("decode_message", decode, "views"_a, "options"_a.none(), "framework"_a.none(),
             "device"_a.none());
  module.def("receive_blocks", [](nb::handle receive, nb::handle given, nb::handle sender) {
    const std::string name = to_text(sender);
    return receive_object(given, [&](const ReceiveOptions& options) {
      return receive_blocks(lending_to(receive), options, name);
    });
  });
}

ChannelOptions to_channel_options(const nb::tuple& given) {
  ChannelOptions options{.shared_memory = nb::cast<bool>(given[1]), .cancelled = check_signals};
  if (!given[0].is_none()) options.timeout = std::chrono::milliseconds(nb::cast<std::int64_t>(given[0]));
  return options;
}

std::string to_address(const nb::bytes& address) { return {address.c_str(), address.size()}; }

void bind_channel(nb::module_& module) {
  using Unlocked = nb::call_guard<GilReleased>;
  nb::class_<Channel>(module, "Channel")
      .def_static(
          "over",
          [](int fd, const nb::tuple& given) { return Channel(Descriptor{fd}, to_channel_options(given)); })
      .def_static("connect",
                  [](const nb::bytes& place, const nb::tuple& given) {
                    const std::string address = to_address(place);
                    const ChannelOptions options = to_channel_options(given);
                    return without_gil([&] { return Channel::connect(address, options); });
                  })
      .def("send",
           [](Channel& self, const HeldMessage& held) {
             const Message& message = held.get();
             without_gil([&] { self.send(message); });
           })
      .def(
          "send_object",
          [](Channel& self, nb::handle object, nb::handle given) {
            const WriteOptions options = to_write_options(given);
            const Value tree = to_saved(object, {}, options.limits, given);
            without_gil([&] { self.send(tree, options); });
          },
          "obj"_a.none(), "options"_a.none())
      .def("receive",
           [](Channel& self, nb::handle given) {
             return receive_object(given,
                                   [&](const ReceiveOptions& options) { return self.receive(options); });
           })
      .def("wait", &Channel::wait, Unlocked())
      .def("send_frame",
           [](Channel& self, nb::handle view, std::uint32_t max_bytes) {
             const std::span<const std::byte> bytes = bytes_of(view);
             without_gil([&] { self.send_frame(bytes, max_bytes); });
           })
      .def("receive_frame",
           [](Channel& self, std::uint32_t max_bytes) {
             return to_python(without_gil([&] { return self.receive_frame(max_bytes); }));
           })
      .def("shutdown", &Channel::shutdown)
      .def("fileno", [](const Channel& self) { return self.descriptor().fd; });

  nb::class_<Listener>(module, "Listener")
      .def_static("bind",
                  [](const nb::bytes& place, const nb::tuple& given, bool any_user) {
                    const std::string address = to_address(place);
                    ChannelOptions options = to_channel_options(given);
                    options.any_user = any_user;
                    return without_gil([&] { return Listener(address, options); });
                  })
      .def_prop_ro("address",
                   [](const Listener& self) {
                     const std::string address = self.address();
                     return nb::bytes(address.data(), address.size());
                   })
      .def("close", &Listener::close)
      .def("accept", &Listener::accept, Unlocked());
}

}  // namespace

void bind_messages(nb::module_& module) {
  bind_message(module);
  bind_channel(module);
}

}  // namespace keg::python
