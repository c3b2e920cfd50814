#include "archive/own_base.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "archive/recognise.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "io/file.hpp"

namespace keg::archive {
namespace {

const engine::Blob* blob_under(const Tensor& tensor) { return Tensor::Impl::of(tensor).blob.get(); }

// Whether it reads from this file, directly or through a chain of deltas.
bool reads_from(const Tensor& tensor, io::FileId file) {
  const engine::Blob* blob = blob_under(tensor);
  if (blob == nullptr) return false;
  return blob->reader->file_id() == file ||
         (blob->base && blob->base->tensor && reads_from(*blob->base->tensor, file));
}

bool same_bytes(const Tensor& first, const Tensor& second) {
  const Tensor a = engine::streamable(first);
  const Tensor b = engine::streamable(second);
  Bytes left;
  Bytes right;
  for (std::uint64_t at = 0; at < a.byte_size(); at += left.size()) {
    left.resize(std::min(a.byte_size() - at, engine::kChunkBytes));
    right.resize(left.size());
    engine::read_range(a, at, left);
    engine::read_range(b, at, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) return false;
  }
  return true;
}

bool holds(const std::string& path, const Value& base) {
  // Opening a named pipe would disturb whoever is at its other end.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  try {
    const Value file = open_any(io::open_file(path), {}).index->take_tree();
    const TensorsByName stored = tensors_by_name(file);
    std::vector<std::pair<const Tensor*, const Tensor*>> pairs;
    for (const auto& [name, tensor] : tensors_by_name(base)) {
      if (tensor == nullptr) continue;
      const auto found = stored.find(name);
      const Tensor* twin = found != stored.end() ? found->second : nullptr;
      if (twin == nullptr || twin->dtype() != tensor->dtype() || twin->shape() != tensor->shape())
        return false;
      if (const engine::Blob* blob = blob_under(*twin); blob != nullptr && blob->base) return false;
      pairs.emplace_back(twin, tensor);
    }
    return !pairs.empty() &&
           std::ranges::all_of(pairs, [](auto pair) { return same_bytes(*pair.first, *pair.second); });
  } catch (const Error&) {
    return false;  // What cannot be read is nobody's base.
  }
}

}  // namespace

void refuse_own_base(const std::string& path, const Value& base) {
  const std::optional<io::FileId> old = base.is_null() ? std::nullopt : io::file_id(path);
  if (!old) return;
  bool is_own = false;
  bool is_traced = true;
  for_each_tensor(base, [&](const Tensor& tensor) {
    is_own = is_own || reads_from(tensor, *old);
    is_traced =
        is_traced && (tensor.byte_size() == 0 || (tensor.is_lazy() && blob_under(tensor)->reader->file_id()));
  });
  if (is_own || (!is_traced && holds(path, base))) {
    fail(Code::kBase,
         "{}: a delta cannot be saved over its own base, without which it could not be read. Give it another "
         "name",
         printable(path));
  }
}

}  // namespace keg::archive
