#include "archive/own_base.hpp"

#include <algorithm>
#include <map>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/chunk.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "sets/open.hpp"
#include "store/access.hpp"

namespace keg::archive {
namespace {

const engine::Blob* blob_under(const Tensor& tensor) { return Tensor::Impl::of(tensor).blob.get(); }

// The file would be missed if some of its bytes say kHolds, and none kDiffers.
enum class Evidence {
  kNone,     // The file has nothing of its own here.
  kHolds,    // It has the base's values, or damage in their place.
  kDiffers,  // It has other values, so it is not the base.
};

Bytes bytes_at(const Tensor& tensor, std::uint64_t at) {
  Bytes bytes(std::min(tensor.byte_size() - at, engine::kChunkBytes));
  engine::read_range(tensor, at, bytes);
  return bytes;
}

Evidence compare_change(const engine::Blob& blob, const engine::Chunk& chunk, const Bytes& values) {
  if (!engine::is_result(blob, chunk, values)) return Evidence::kDiffers;
  return chunk.codec == codec::Id::kSame ? Evidence::kNone : Evidence::kHolds;
}

Evidence compare(const Tensor& in_file, const Tensor& in_base) {
  const Tensor stored = engine::streamable(in_file);
  const Tensor base = engine::streamable(in_base);
  const engine::Blob* blob = blob_under(stored);
  Evidence all = Evidence::kNone;
  for (std::uint64_t at = 0; at < base.byte_size() && all != Evidence::kDiffers; at += engine::kChunkBytes) {
    const Bytes values = bytes_at(base, at);
    Evidence found = Evidence::kHolds;
    try {
      const engine::Chunk* chunk =
          blob != nullptr && blob->base ? &blob->chunks[at / engine::kChunkBytes] : nullptr;
      if (chunk != nullptr && codec::needs_base(chunk->codec)) {
        found = compare_change(*blob, *chunk, values);
      } else if (as_text(bytes_at(stored, at)) != as_text(values)) {
        found = Evidence::kDiffers;
      }
    } catch (const Error& error) {
      if (error.code() != Code::kCorrupt) throw;
      return Evidence::kHolds;
    }
    all = std::max(all, found);
  }
  return all;
}

// For a base whose tensors have other names: tensors are paired by dtype and shape, and
// each of the base's that has any partner must match one.
Evidence compare_unnamed(const Value& file, const Value& base) {
  const auto type_of = [](const Tensor& tensor) { return tensor.dtype().name() + to_string(tensor.shape()); };
  std::map<std::string, std::vector<const Tensor*>> by_type;
  for_each_tensor(file, [&](const Tensor& tensor) { by_type[type_of(tensor)].push_back(&tensor); });
  Evidence all = Evidence::kNone;
  std::map<std::string, std::size_t> next;
  for_each_tensor(base, [&](const Tensor& tensor) {
    const auto partners = by_type.find(type_of(tensor));
    if (all == Evidence::kDiffers || partners == by_type.end()) return;
    // Starting after the last match, a base in the file's order takes one try for each tensor.
    std::size_t& place = next[partners->first];
    Evidence found = Evidence::kDiffers;
    for (std::size_t tries = partners->second.size(); tries > 0 && found == Evidence::kDiffers; --tries) {
      found = compare(*partners->second[place++ % partners->second.size()], tensor);
    }
    all = std::max(all, found);
  });
  return all;
}

// Tensors are paired by name, in each way that makes one tree a branch of the other.
bool may_hold(const Value& file, const Value& base) {
  const TensorsByName in_file = tensors_by_name(file);
  const TensorsByName in_base = tensors_by_name(base);
  std::map<std::pair<bool, std::string>, Evidence> by_branch;
  for (const bool of_file : {true, false}) {
    const TensorsByName& inner = of_file ? in_base : in_file;
    for (const auto& [name, tensor] : of_file ? in_file : in_base) {
      for (std::size_t cut = of_file ? 0 : 1; tensor != nullptr && cut <= name.size(); ++cut) {
        if (cut != 0 && name[cut - 1] != '.') continue;
        const auto found = inner.find(name.substr(cut));
        const Tensor* twin = found != inner.end() ? found->second : nullptr;
        if (twin == nullptr || twin->dtype() != tensor->dtype() || twin->byte_size() != tensor->byte_size() ||
            twin->byte_size() == 0) {
          continue;
        }
        Evidence& all = by_branch[{of_file, name.substr(0, cut)}];
        if (all != Evidence::kDiffers)
          all = std::max(all, of_file ? compare(*tensor, *twin) : compare(*twin, *tensor));
      }
    }
  }
  if (by_branch.empty()) return compare_unnamed(file, base) == Evidence::kHolds;
  return std::ranges::any_of(by_branch, [](const auto& branch) { return branch.second == Evidence::kHolds; });
}

[[noreturn]] void refuse_as_base(const std::string& name) {
  fail(Code::kBase,
       "{}: a delta cannot be saved over its own base, without which it could not be read. Give it another "
       "name",
       printable(name));
}

void refuse_by_contents(const sets::File& old, const Value& base, const Limits& given) {
  const Limits usual;
  const Limits limits{std::max(usual.max_depth, given.max_depth),
                      std::max(usual.max_entries, given.max_entries),
                      std::max(usual.max_header_bytes, given.max_header_bytes), UINT64_MAX};
  Value file;
  try {
    file = sets::open(old, {.limits = limits}).index->take_tree();
  } catch (const Error& error) {
    const Code code = error.code();
    if (code == Code::kCancelled) throw;
    // Nothing can have been loaded from these.
    if (code == Code::kUnknownFormat || code == Code::kCorrupt || code == Code::kTruncated) return;
    throw Error(code == Code::kIo ? code : Code::kBase,
                fmt::format("{}. So it is not replaced by a delta, whose own base it may be", error.what()),
                error.os_error());
  }
  if (may_hold(file, base)) refuse_as_base(old.reader->name());
}

// Throws if the base reads from the target, through any chain of deltas. Returns what has to be compared with
// the target's contents: what `tree` needs of the base, and did not get from other files by their paths.
Map untraced_part(const Value& base, const Value* tree, const std::string& name, const store::Occupant& old) {
  const TensorsByName saved = tree != nullptr ? tensors_by_name(*tree) : TensorsByName();
  Map untraced;
  for_each_leaf(base, [&](const Path& path, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    if (leaf.as_tensor().byte_size() == 0) return;
    engine::for_each_origin(leaf.as_tensor(), [&](const io::Reader& reader) {
      // Angle brackets stand for a name that is not known.
      const bool is_namesake = reader.name() == name && !name.starts_with('<') && reader.size() == old.size;
      if (reader.file_id() && old.id ? reader.file_id() == old.id : is_namesake) refuse_as_base(name);
    });
    const Tensor* first_untraced = nullptr;
    for (const Tensor* link = &leaf.as_tensor(); link != nullptr && link->byte_size() != 0;) {
      const engine::Blob* blob = blob_under(*link);
      const io::Reader* reader = blob != nullptr ? blob->reader.get() : nullptr;
      // One object can have several addresses, but only one size.
      const bool is_another = reader != nullptr && reader->stamp() != 0 &&
                              ((reader->file_id() && old.id) || reader->size() != old.size);
      if (first_untraced == nullptr && !is_another) first_untraced = link;
      link = blob != nullptr && blob->base && blob->base->tensor ? &*blob->base->tensor : nullptr;
    }
    std::string joined = to_string(path);
    const auto twin = saved.find(joined);
    const bool is_needed =
        tree == nullptr ||
        (twin != saved.end() && (twin->second == nullptr || !share_origin(leaf.as_tensor(), *twin->second)));
    if (first_untraced != nullptr && is_needed) untraced.insert(std::move(joined), *first_untraced);
  });
  return untraced;
}

}  // namespace

void refuse_own_base(const Location& location, const WriteOptions& options, const Value* tree) {
  const std::optional<store::Occupant> old =
      options.base.is_null() ? std::nullopt : store::occupant_of(location);
  if (!old) return;
  Map untraced = untraced_part(options.base, tree, location.name(), *old);
  if (!untraced.empty()) refuse_by_contents({old->open(), location}, std::move(untraced), options.limits);
}

}  // namespace keg::archive
