#include "archive/endpoints.hpp"

#include <algorithm>
#include <unordered_set>

#include "archive/own_base.hpp"
#include "archive/shards.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/blob.hpp"
#include "formats/keg/framing.hpp"
#include "io/file.hpp"
#include "io/folder.hpp"
#include "io/spool.hpp"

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

io::ReaderPtr open_path(const std::string& path) {
  io::Opened opened = io::open_path(path);
  if (opened.folder) {
    return io::open_file(io::inside(path, archive::main_file(path, *opened.folder)));
  }
  return opened.file ? std::move(opened.file) : take_from(io::descriptor_spool(opened.pipe.get(), path));
}

}  // namespace

void archive::add_audiences(const Value& tree, std::vector<io::Audience>& audiences) {
  std::unordered_set<std::string_view> asked;
  for_each_tensor(tree, [&](const Tensor& tensor) {
    for (const engine::Blob* blob = Tensor::Impl::of(tensor).blob.get(); blob != nullptr;
         blob = blob->base && blob->base->tensor ? Tensor::Impl::of(*blob->base->tensor).blob.get()
                                                 : nullptr) {
      const io::Reader& reader = *blob->reader;
      if (asked.contains(reader.name())) continue;
      std::optional<io::Audience> audience = reader.audience();
      if (!audience) continue;
      asked.insert(reader.name());
      if (std::ranges::count(audiences, *audience) == 0) audiences.push_back(std::move(*audience));
    }
  });
}

Input::Input(std::vector<std::byte>&& bytes) : name_("<memory>") {
  const auto kept = std::make_shared<const Bytes>(std::move(bytes));
  from_ = Memory{*kept, kept};
}

io::ReaderPtr Input::Impl::open(const Input& input) {
  const std::string& name = input.name_;
  if (const auto* memory = std::get_if<Memory>(&input.from_)) {
    return io::memory_reader(name, {const_cast<std::byte*>(memory->bytes.data()), memory->owner},
                             memory->bytes.size());
  }
  if (const auto* file = std::get_if<Descriptor>(&input.from_))
    return take_from(io::descriptor_spool(file->fd, name));
  if (const auto* stream = std::get_if<std::istream*>(&input.from_))
    return take_from(io::stream_spool(**stream, name));
  if (const auto* source = std::get_if<std::shared_ptr<Source>>(&input.from_))
    return io::source_reader(name, *source);
  return open_path(name);
}

std::unique_ptr<io::Target> Output::Impl::open(const Output& output, const WriteOptions& options,
                                               const Value* tree, std::vector<io::Audience> origins) {
  const std::string& name = output.name_;
  if (const auto* buffer = std::get_if<Bytes*>(&output.to_)) return io::buffer_target(**buffer);
  if (const auto* file = std::get_if<Descriptor>(&output.to_)) return io::descriptor_target(file->fd, name);
  if (const auto* stream = std::get_if<std::ostream*>(&output.to_)) return io::stream_target(**stream, name);
  if (const auto* sink = std::get_if<Sink*>(&output.to_)) return io::sink_target(**sink);
  archive::refuse_own_base(name, options, tree);
  if (tree != nullptr) archive::add_audiences(*tree, origins);
  return io::file_target(name, options.atomic, options.durable, std::move(origins));
}

}  // namespace keg
