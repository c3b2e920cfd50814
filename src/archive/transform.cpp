#include "archive/transform.hpp"

#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "io/stash.hpp"

namespace keg::archive {
namespace {

// Enough to keep the threads, or a store's requests, busy.
constexpr std::uint64_t kTasksInBatch = 8;

// Keeps tensors out of memory, as lazy ones that can be read once it is closed.
class Shelf {
 public:
  explicit Shelf(const std::string& file) : file_(file), stash_(file) {}

  // The result counts as read from the files of `original`, so that it is guarded as they are.
  Tensor put(const Tensor& tensor, const Tensor& original, const std::string& name) {
    const std::uint64_t start = stash_.size();
    const Tensor dense =
        engine::is_plain_memory(tensor) ? tensor : Tensor::empty(tensor.dtype(), tensor.shape());
    if (!engine::is_plain_memory(tensor)) {
      engine::Control serial;
      const engine::Copy copy{tensor, dense};
      engine::copy({&copy, 1}, true, serial);
    }
    stash_.append(dense.bytes());
    engine::Derivation derivation{
        .inputs = {original},
        .make = [reader = reader_, start](std::uint64_t offset, std::span<std::byte> out,
                                          bool) { (*reader)->read(start + offset, out); },
        .is_at_hand = true};
    return engine::lazy_tensor(engine::derived_blob(std::move(derivation), name, tensor.byte_size(), file_),
                               tensor.dtype(), tensor.shape(),
                               {.attributes = Tensor::Impl::of(tensor).attributes});
  }

  void close() { *reader_ = stash_.finish(); }

 private:
  const std::string& file_;
  io::Stash stash_;
  std::shared_ptr<io::ReaderPtr> reader_ = std::make_shared<io::ReaderPtr>();
};

// Reads the tensors of the leading leaves, each into memory of its own. Other leaves get an empty one.
std::vector<Tensor> read_batch(std::span<const Leaf> leaves, const ReadOptions& options,
                               engine::Control& control) {
  std::vector<Tensor> tensors;
  std::uint64_t bytes = 0;
  for (const Leaf& leaf : leaves) {
    const Tensor tensor = leaf.is_tensor() ? unwrap(leaf.value).as_tensor() : Tensor();
    bytes += tensor.byte_size();
    if (!tensors.empty() && bytes > kTasksInBatch * sizes().task) break;
    tensors.push_back(tensor.is_lazy() ? tensor : tensor.clone());
  }
  std::vector<Tensor*> pointers;
  pointers.reserve(tensors.size());
  for (Tensor& tensor : tensors) pointers.push_back(&tensor);
  engine::load(pointers, options.verify, false, control);
  const std::vector<std::size_t> first = first_tied(pointers);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (first[i] != i) tensors[i] = tensors[i].clone();
  }
  return tensors;
}

void add_results(Leaf leaf, const Value& result,
                 const std::function<Tensor(const Tensor&, const std::string&)>& keep,
                 const std::string& file, std::vector<Leaf>& leaves) {
  const auto refuse = [&](const std::string& what) {
    fail(Code::kInvalidArgument,
         "{}: tensor {}: `transform` gave {}. It must give a tensor, or a map from names to tensors, which "
         "may "
         "be empty",
         printable(file), quote(leaf.name), what);
  };
  if (unwrap(result).is_tensor()) {
    replace_tensors(leaf.value,
                    [&](Tensor& tensor) { tensor = keep(unwrap(result).as_tensor(), leaf.name); });
    return leaves.push_back(std::move(leaf));
  }
  if (unwrap(result).kind() != Value::Kind::kMap)
    refuse(fmt::format("a {}", to_string(unwrap(result).kind())));
  for (const auto& [key, part] : unwrap(result).as_map()) {
    if (key.text().empty()) refuse("a name that is empty, or no text");
    if (!unwrap(part).is_tensor())
      refuse(fmt::format("a {} for {}", to_string(unwrap(part).kind()), quote(key.text())));
    Leaf& added = leaves.emplace_back(leaf);
    added.rename(key.text());
    added.value = keep(unwrap(part).as_tensor(), added.name);
  }
}

}  // namespace

void transform_all(std::vector<Leaf>& leaves, const ReadOptions& options, const std::string& file,
                   Results results) {
  engine::Control control(options);
  for (const Leaf& leaf : leaves) {
    if (leaf.is_tensor() && unwrap(leaf.value).as_tensor().is_lazy())
      control.foresee(unwrap(leaf.value).as_tensor().byte_size());
  }
  Shelf shelf(file);
  std::vector<Leaf> done;
  for (std::size_t next = 0; next < leaves.size();) {
    for (Tensor& tensor : read_batch(std::span(leaves).subspan(next), options, control)) {
      Leaf& leaf = leaves[next++];
      if (!leaf.is_tensor()) {
        done.push_back(std::move(leaf));
        continue;
      }
      const Tensor original = unwrap(leaf.value).as_tensor();
      const auto keep = [&](const Tensor& made, const std::string& name) {
        return results == Results::kInMemory ? made : shelf.put(made, original, name);
      };
      const Value result = options.transform(leaf.name, std::move(tensor));
      add_results(std::move(leaf), result, keep, file, done);
    }
  }
  shelf.close();
  leaves = std::move(done);
}

}  // namespace keg::archive
