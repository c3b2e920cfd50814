#include "archive/endpoints.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/derived.hpp"
#include "formats/keg/framing.hpp"
#include "io/spool.hpp"
#include "sets/commit.hpp"
#include "sets/open.hpp"
#include "store/access.hpp"

namespace keg {
namespace {

io::ReaderPtr take_from(const std::unique_ptr<io::Spool>& spool) {
  using formats::native::kMagic;
  std::byte start[kMagic.size()] = {};
  if (spool->take_until(sizeof start)) spool->read(0, start);
  if (as_text(start) == kMagic) {
    formats::native::take_one(*spool);
  } else {
    spool->take_until(UINT64_MAX);
  }
  return spool->finish();
}

sets::File open_location(const Location& location) try {
  io::AtPath found = store::look(location);
  if (found.pipe) return {take_from(io::descriptor_spool(found.pipe.get(), location.name()))};
  return found.file ? sets::File{std::move(found.file), location} : sets::main_file(location);
} catch (const Error& error) {
  std::optional<sets::File> step =
      error.code() == Code::kNotFound ? sets::step_called(location) : std::nullopt;
  if (!step) throw;
  return std::move(*step);
}

std::uint64_t engine_share(std::uint64_t budget) { return std::max<std::uint64_t>(budget / 3, 16 << 20); }

}  // namespace

WriteOptions archive::for_engine(const Output& output, WriteOptions options) {
  const Location* location = Output::Impl::location(output);
  if (location != nullptr && !location->is_local() && options.memory_budget != 0)
    options.memory_budget = engine_share(options.memory_budget);
  return options;
}

void archive::add_audiences(const Value& tree, std::vector<io::Audience>& audiences) {
  std::unordered_set<const io::Reader*> asked;
  const std::function add = [&](const io::Reader& reader) {
    std::optional<io::Audience> audience = asked.insert(&reader).second ? reader.audience() : std::nullopt;
    if (audience && std::ranges::count(audiences, *audience) == 0) audiences.push_back(std::move(*audience));
  };
  for_each_tensor(tree, [&](const Tensor& tensor) { engine::for_each_origin(tensor, add); });
}

Input::Input(std::vector<std::byte>&& bytes) : name_("<memory>") {
  const auto kept = std::make_shared<const Bytes>(std::move(bytes));
  from_ = Memory{*kept, kept};
}

sets::File Input::Impl::open(const Input& input) {
  const std::string& name = input.name_;
  if (const auto* memory = std::get_if<Memory>(&input.from_)) {
    return {io::memory_reader(name, {const_cast<std::byte*>(memory->bytes.data()), memory->owner},
                              memory->bytes.size())};
  }
  if (const auto* file = std::get_if<Descriptor>(&input.from_))
    return {take_from(io::descriptor_spool(file->fd, name))};
  if (const auto* stream = std::get_if<std::istream*>(&input.from_))
    return {take_from(io::stream_spool(**stream, name))};
  if (const auto* source = std::get_if<std::shared_ptr<Source>>(&input.from_))
    return {io::source_reader(name, *source)};
  return open_location(std::get<Location>(input.from_));
}

std::unique_ptr<io::Target> Output::Impl::open(const Output& output, const WriteOptions& options,
                                               const Value* tree, std::vector<io::Audience> origins) {
  const std::string& name = output.name_;
  if (const auto* buffer = std::get_if<Bytes*>(&output.to_)) return io::buffer_target(**buffer);
  if (const auto* file = std::get_if<Descriptor>(&output.to_)) return io::descriptor_target(file->fd, name);
  if (const auto* stream = std::get_if<std::ostream*>(&output.to_)) return io::stream_target(**stream, name);
  if (const auto* sink = std::get_if<Sink*>(&output.to_)) return io::sink_target(**sink);
  const auto& location = std::get<Location>(output.to_);
  UploadOptions upload{.atomic = options.atomic, .durable = options.durable};
  if (const std::uint64_t budget = options.memory_budget; budget != 0)
    upload.memory_budget = budget - std::min(budget, engine_share(budget));
  if (tree != nullptr && location.is_local()) archive::add_audiences(*tree, origins);
  if (tree != nullptr && !location.is_local())
    for_each_tensor(*tree, [&](const Tensor& tensor) { upload.expected_size += tensor.byte_size(); });
  return store::create(location, upload, std::move(origins));
}

}  // namespace keg
