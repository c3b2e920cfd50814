#include "archive/read.hpp"

#include <algorithm>
#include <exception>

#include "core/footprint.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/devices.hpp"
#include "tensorkeg/archive.hpp"

// The calls that take lazy tensors.
namespace keg {
namespace {

const engine::Blob* blob_of(const Tensor& tensor) { return Tensor::Impl::of(tensor).blob.get(); }

// Finds the tensors of a source tree, and words the failures with its file's name.
class Matcher {
 public:
  explicit Matcher(const Value& source) : source_(source) {}

  const Tensor& match(const Path& path, const Tensor& destination) {
    const Value* exact = source_.find(path);
    const Tensor* found =
        exact != nullptr && unwrap(*exact).is_tensor() ? &unwrap(*exact).as_tensor() : by_name(path);
    if (found == nullptr && exact != nullptr) {
      refuse(Code::kMismatch, fmt::format("expected a tensor at {}, found a {}", describe(path),
                                          to_string(unwrap(*exact).kind())));
    }
    if (found == nullptr) {
      refuse(Code::kNotFound,
             fmt::format("there is no tensor at {}{}", describe(path), hint(to_string(path))));
    }

    const auto wrong = [&](Code code, const std::string& problem) {
      if (const engine::Blob* blob = blob_of(*found); blob != nullptr && path.empty())
        blob->fail(code, problem);
      refuse(code, fmt::format("tensor {}: {}", describe(path), problem));
    };
    if (!found->has_dtype_of(destination) || found->shape() != destination.shape()) {
      wrong(Code::kMismatch,
            fmt::format("it is {}, but the destination is {}", describe(*found), describe(destination)));
    }
    if (destination.byte_size() == 0) return *found;
    if (!destination.is_writable()) wrong(Code::kInvalidArgument, "the destination is read-only");
    if (overlaps_itself(destination)) {
      wrong(Code::kInvalidArgument, "the destination's elements share memory, as in a broadcast");
    }
    return *found;
  }

 private:
  const Tensor* by_name(const Path& path) {
    if (!names_) names_ = tensors_by_name(source_);
    const auto found = names_->find(to_string(path));
    return found != names_->end() ? found->second : nullptr;
  }

  // The usual cause is a level too many or too few, such as "model" or "module".
  [[nodiscard]] std::string hint(const std::string& missing) const {
    std::optional<std::string> best;
    for (const auto& [name, tensor] : names_.value()) {
      const bool is_near = name.ends_with("." + missing) || missing.ends_with("." + name);
      if (is_near && (!best || name < *best)) best = name;
    }
    return best ? fmt::format(", but there is one at {}: nest the destination in the same way", quote(*best))
                : "";
  }

  [[noreturn]] void refuse(Code code, const std::string& problem) const {
    for_each_tensor(source_, [&](const Tensor& tensor) {
      if (const engine::Blob* blob = blob_of(tensor)) blob->reader->fail(code, "{}", problem);
    });
    throw Error(code, problem);
  }

  const Value& source_;
  std::optional<TensorsByName> names_;
};

}  // namespace

Value read(Value tree, const ReadOptions& options) {
  std::vector<Tensor*> tensors;
  replace_tensors(tree, [&](Tensor& tensor) { tensors.push_back(&tensor); });
  engine::Control control(options);
  engine::place(tensors, options, control);
  engine::load(tensors, options.verify, options.mmap, control);
  return tree;
}

std::vector<engine::Copy> archive::match_tensors(const Value& source, const Value& destination) {
  Matcher matcher(source);
  std::vector<const Tensor*> sources;
  std::vector<const Tensor*> destinations;
  for_each_leaf(destination, [&](const Path& path, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    sources.push_back(&matcher.match(path, leaf.as_tensor()));
    destinations.push_back(&leaf.as_tensor());
  });

  const std::vector<std::size_t> first = first_tied(destinations);
  std::vector<std::size_t> last(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) last[first[i]] = i;
  std::vector<engine::Copy> copies;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (last[first[i]] == i && sources[i]->byte_size() != 0)
      copies.push_back({*sources[i], *destinations[i]});
  }
  return copies;
}

void read_into(const Value& source, const Value& destination, const ReadOptions& options) {
  // What `progress` throws counts as a cancel, so that it too waits for a delta that is half applied.
  std::exception_ptr thrown;
  ReadOptions deferring{.threads = options.threads};
  if (options.progress) {
    deferring.progress = [&](std::uint64_t done, std::uint64_t total) {
      try {
        if (!thrown) options.progress(done, total);
      } catch (...) {
        thrown = std::current_exception();
      }
    };
  }
  deferring.cancelled = [&] {
    if (thrown) std::rethrow_exception(thrown);
    return options.cancelled && options.cancelled();
  };
  engine::Control control(deferring);
  engine::copy(archive::match_tensors(source, destination), options.verify, control);
  if (thrown) std::rethrow_exception(thrown);
}

Storage storage_of(const Tensor& tensor) {
  const engine::Blob* blob = blob_of(tensor);
  if (blob == nullptr)
    fail(Code::kInvalidArgument, "the {} tensor is in memory, not in a file", describe(tensor));
  Storage storage{.has_checksum = blob->has_checksum() || blob->size == 0,
                  .needs_base = blob->base != nullptr};
  for (const engine::Blob* link = blob; link != nullptr && link->base && link->base->tensor;) {
    link = blob_of(*link->base->tensor);
    storage.needs_memory = link == nullptr;
  }
  if (blob->chunks.empty()) {
    storage.stored_bytes = blob->inner ? blob->inner->stored_bytes : blob->size;
    storage.codecs.push_back(blob->inner ? blob->inner->codec : "raw");
  }
  for (const engine::Chunk& chunk : blob->chunks) {
    storage.stored_bytes += chunk.size;
    const std::string_view name = codec::name(chunk.codec);
    if (std::ranges::count(storage.codecs, name) == 0) storage.codecs.emplace_back(name);
  }
  return storage;
}

}  // namespace keg
