#include <algorithm>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/derived.hpp"
#include "engine/devices.hpp"
#include "tensorkeg/archive.hpp"

// The calls that take lazy tensors.
namespace keg {
namespace {

const engine::Blob* blob_of(const Tensor& tensor) { return Tensor::Impl::of(tensor).blob.get(); }

}  // namespace

Value read(Value tree, const ReadOptions& options) {
  std::vector<Tensor*> tensors;
  replace_tensors(tree, [&](Tensor& tensor) { tensors.push_back(&tensor); });
  engine::Control control(options);
  engine::place(tensors, options, control);
  engine::load(tensors, options.verify, options.mmap, control);
  return tree;
}

Storage storage_of(const Tensor& tensor) {
  const engine::Blob* blob = blob_of(tensor);
  if (blob == nullptr)
    fail(Code::kInvalidArgument, "the {} tensor is in memory, not in a file", describe(tensor));
  if (blob->derivation && blob->derivation->stands_for_input) return storage_of(blob->derivation->inputs[0]);
  Storage storage{.has_checksum = blob->has_checksum() || blob->size == 0,
                  .needs_base = blob->base != nullptr,
                  .lacks_base = blob->base && !blob->base->was_given};
  storage.is_far = engine::is_far(tensor);
  for (const engine::Blob* link = blob; link != nullptr && link->base && link->base->tensor;) {
    link = blob_of(*link->base->tensor);
    storage.needs_memory = link == nullptr;
  }
  if (blob->chunks.empty()) {
    storage.stored_bytes = blob->stored ? blob->stored->bytes : blob->size;
    storage.codecs.push_back(blob->stored ? blob->stored->codec : "raw");
  }
  for (const engine::Chunk& chunk : blob->chunks) {
    storage.stored_bytes += chunk.size;
    const std::string_view name = codec::name(chunk.codec);
    if (std::ranges::count(storage.codecs, name) == 0) storage.codecs.emplace_back(name);
  }
  return storage;
}

}  // namespace keg
