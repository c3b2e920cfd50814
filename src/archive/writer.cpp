#include "tensorkeg/writer.hpp"

#include <optional>

#include "archive/endpoints.hpp"
#include "archive/kept_format.hpp"
#include "archive/own_base.hpp"
#include "archive/save.hpp"
#include "core/cancel.hpp"
#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "formats/keg/frames.hpp"
#include "formats/keg/keg.hpp"
#include "io/fork.hpp"
#include "store/access.hpp"

namespace keg {

struct Writer::Impl {
  Impl(const Output& output, WriteOptions given)
      : name(Output::Impl::name(output)), options(std::move(given)), counted(options.limits, "") {
    const CancelScope scope(options.cancelled);
    const formats::Format* kept = archive::format_to_keep(output, options);
    try {
      const formats::Format& format = archive::check_options(name, options, counted, kept);
      if (&format != &formats::native::kFormat) {
        fail(Code::kUnsupported,
             "a Writer writes .keg only, since a {} file cannot be written before all its "
             "names are known. Use save",
             format.name);
      }
    } catch (const Error& error) {
      archive::rethrow_for(name, kept != nullptr && error.code() == Code::kUnsupported
                                     ? archive::as_kept(*kept, error)
                                     : error);
    }
    if (const Location* location = Output::Impl::location(output);
        location != nullptr && !options.base.is_null()) {
      archive::refuse_own_base(*location, options, nullptr);
      if (options.atomic) replaced = store::anchored(*location);
    }
    target = Output::Impl::open(output, options);
    options = archive::for_engine(output, std::move(options));
    frames.emplace(*target, options);
  }

  // Throws, changing nothing, unless the path is free and the value within the limits.
  void admit(const Path& path, const Value& value) {
    const Value* place = &tree;
    std::size_t existing = 0;
    for (; !is_blank && existing < path.size(); ++existing) {
      if (place->kind() != Value::Kind::kMap) break;
      const Value* child = place->as_map().find(path[existing]);
      if (child == nullptr) break;
      place = child;
    }
    if (!is_blank && (existing == path.size() || place->kind() != Value::Kind::kMap)) {
      Path taken = path;
      taken.erase(taken.begin() + static_cast<std::ptrdiff_t>(existing), taken.end());
      fail(Code::kInvalidArgument, "cannot add {}: there is a {} at {} already", describe(path),
           to_string(place->kind()), describe(taken));
    }
    TreeLimits after = counted;
    after.add_entries(path.size() - existing - (is_blank ? 0 : 1));
    after.add_tree(value, path.size());
    counted = after;
  }

  void add(const Path& path, const Value& value) {
    std::vector<io::Audience> origins;
    archive::add_audiences(value, origins);
    for (const io::Audience& origin : origins) target->restrict_to(origin);
    const std::vector<std::size_t> numbers = frames->add(path, value);
    if (frames->waiting_bytes() >= sizes().window) {
      frames->flush();
    } else {
      frames->copy_waiting();
    }

    // The tree keeps each tensor's description, with its number in place of an offset, and none of its bytes.
    Value* place = &tree;
    for (const Key& key : path) place = &(*place)[key];
    *place = value;
    is_blank = false;
    std::size_t next = 0;
    replace_tensors(*place, [&](Tensor& tensor) {
      const Tensor::Impl& full = Tensor::Impl::of(tensor);
      tensor = Tensor::Impl::make({.dtype = full.dtype,
                                   .shape = full.shape,
                                   .offset = numbers[next++],
                                   .attributes = full.attributes});
    });
  }

  // After a failure in `work`, the output is abandoned.
  template <class Work>
  void writing(const Work& work) {
    const CancelScope scope(options.cancelled);
    try {
      work();
    } catch (...) {
      close("an earlier call failed");
      throw;
    }
  }

  void close(const char* why) {
    frames.reset();
    target.reset();
    closed_because = why;
  }

  static Impl& usable(const std::unique_ptr<Impl>& impl) {
    if (!impl) fail(Code::kInvalidArgument, "the Writer was moved from");
    if (!impl->birthplace.is_here()) {
      fail(Code::kInvalidArgument, "{}: the Writer belongs to the process that this one was forked from",
           printable(impl->name));
    }
    if (!impl->frames) {
      fail(Code::kInvalidArgument, "{}: the Writer is closed: {}", printable(impl->name),
           impl->closed_because);
    }
    return *impl;
  }

  std::string name;
  std::optional<Location> replaced;  // by a delta
  WriteOptions options;
  TreeLimits counted;
  std::unique_ptr<io::Target> target;
  std::optional<formats::native::FrameWriter> frames;
  Value tree = Map();
  io::Birthplace birthplace;
  bool is_blank = true;
  const char* closed_because = "";
};

Writer::Writer(const Output& output, const WriteOptions& options)
    : impl_(std::make_unique<Impl>(output, options)) {}
Writer::Writer(Writer&& other) noexcept = default;
Writer& Writer::operator=(Writer&& other) noexcept = default;
Writer::~Writer() = default;

void Writer::add(const Path& path, const Value& value) {
  Impl& impl = Impl::usable(impl_);
  try {
    impl.admit(path, value);
  } catch (const Error& error) {
    archive::rethrow_for(impl.name, error);
  }
  impl.writing([&] { impl.add(path, value); });
}

void Writer::finish() {
  Impl& impl = Impl::usable(impl_);
  impl.writing([&] {
    impl.frames->finish(impl.tree, [](const Tensor& tensor) { return Tensor::Impl::of(tensor).offset; });
    // Only now is it known how much of the base is needed.
    if (impl.replaced)
      archive::refuse_own_base(*impl.replaced,
                               {.base = impl.frames->needed_base(), .limits = impl.options.limits}, nullptr);
    impl.target->commit();
  });
  impl.close("it has finished");
}

}  // namespace keg
