#include "tensorkeg/archive.hpp"

#include <mutex>

#include "archive/edit.hpp"
#include "archive/endpoints.hpp"
#include "archive/model_folder.hpp"
#include "archive/save.hpp"
#include "core/cancel.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "sets/open.hpp"

namespace keg {
namespace {

std::vector<const Tensor*> distinct_tensors(const Value& tree) {
  std::vector<const Tensor*> tensors;
  for_each_tensor(tree, [&](const Tensor& tensor) { tensors.push_back(&tensor); });
  const std::vector<std::size_t> first = first_tied(tensors);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (first[i] == i) tensors[kept++] = tensors[i];
  }
  tensors.resize(kept);
  return tensors;
}

void check_growth(const Value& tree, std::uint64_t file_bytes, const std::string& name,
                  const Limits& limits) {
  const __uint128_t most = __uint128_t{file_bytes} + limits.max_inflated_bytes;
  __uint128_t total = 0;
  for_each_tensor(tree, [&](const Tensor& tensor) { total += tensor.byte_size(); });
  if (total <= most) return;
  total = 0;
  for (const Tensor* tensor : distinct_tensors(tree)) total += tensor->byte_size();
  if (total <= most) return;
  fail(Code::kLimit, "{}: its {} bytes would grow by more than {} when read (the limit max_inflated_bytes)",
       printable(name), file_bytes, limits.max_inflated_bytes);
}

// An input's index, with the tree that the options make of its own.
class EditedIndex final : public formats::Index {
 public:
  EditedIndex(std::unique_ptr<Index> stored, Value tree)
      : Index(std::move(tree), stored->metadata()), stored_(std::move(stored)) {
    has_checksum = stored_->has_checksum;
    unread = stored_->unread;
  }
  void verify_framing() const override { stored_->verify_framing(); }

 private:
  std::unique_ptr<Index> stored_;
};

Value tree_in(const sets::File& file, const ReadOptions& options, archive::Results results) {
  const CancelScope scope(options.cancelled);
  const formats::Opened opened = sets::open(file, options);
  Value tree = opened.index->take_tree();
  check_growth(tree, opened.bytes, file.reader->name(), options.limits);
  return archive::has_edits(options) ? archive::edited(tree, options, file.reader->name(), results)
                                     : std::move(tree);
}

}  // namespace

struct Archive::Impl {
  std::string name;
  ReadOptions options;
  sets::File file;
  formats::Opened opened;
  const formats::Index* stored = nullptr;  // before any edits
  mutable std::atomic<bool> tree_checked{false};

  Tensor tensor_at(const Archive& archive, const Path& path, const std::vector<Slice>& slices) const {
    const Value found = archive.at(path);
    const Value& value = unwrap(found);
    if (!value.is_tensor()) {
      fail(Code::kMismatch, "{}: expected a tensor at {}, found a {}", printable(name), describe(path),
           to_string(value.kind()));
    }
    try {
      return slices.empty() ? value.as_tensor() : value.as_tensor().slice(slices);
    } catch (const Error& error) {
      fail(error.code(), "{}: tensor {}: {}", printable(name), describe(path), error.what());
    }
  }
};

Archive open(const Input& input, const ReadOptions& options) {
  auto impl = std::make_shared<Archive::Impl>();
  impl->name = Input::Impl::name(input);
  impl->options = options;
  const CancelScope scope(options.cancelled);
  impl->file = Input::Impl::open(input);
  impl->opened = sets::open(impl->file, impl->options);
  std::unique_ptr<formats::Index>& index = impl->opened.index;
  impl->stored = index.get();
  if (archive::has_edits(options)) {
    check_growth(index->tree(), impl->opened.bytes, impl->name, options.limits);
    Value tree = archive::edited(index->tree(), options, impl->name, archive::Results::kStashed);
    index = std::make_unique<EditedIndex>(std::move(index), std::move(tree));
  }
  return Archive(std::move(impl));
}

Value archive::lazy_tree(const Input& input, const ReadOptions& options) {
  const CancelScope scope(options.cancelled);
  return tree_in(Input::Impl::open(input), options, Results::kStashed);
}

Value archive::load_file(const sets::File& file, const ReadOptions& options) {
  const bool is_placed = options.allocate || options.device.type != Device::kCpu;
  return read(tree_in(file, options, is_placed ? Results::kStashed : Results::kInMemory), options);
}

Value load(const Input& input, const ReadOptions& options) {
  const CancelScope scope(options.cancelled);
  return archive::load_file(Input::Impl::open(input), options);
}

void convert(const Archive& input, const Output& output, WriteOptions options) {
  const Archive::Impl& impl = *input.impl_;
  if (!impl.opened.index->unread.empty()) archive::refuse_loss(impl.name, impl.opened.index->unread, options);
  if (options.metadata.is_null()) options.metadata = input.metadata();
  const archive::Provenance source{
      .file = &impl.file, .tree = &impl.stored->tree(), .dtype = impl.options.dtype};
  if (archive::is_folder_of_shards(output, options))
    return archive::save_shards(output, input.tree(), options, source);
  std::vector<io::Audience> origins;
  if (std::optional<io::Audience> audience = impl.file.reader->audience())
    origins.push_back(std::move(*audience));
  archive::save_within(output, input.tree(), options, std::move(origins));
}

bool Archive::checks_header() const { return impl_->opened.index->has_checksum; }
std::string_view Archive::format() const { return impl_->opened.format->name; }
const Value& Archive::metadata() const& { return impl_->opened.index->metadata(); }
Value Archive::metadata() const&& { return metadata(); }
std::uint64_t Archive::stamp() const { return impl_->opened.stamp; }

const Value& Archive::tree() const& {
  const CancelScope scope(impl_->options.cancelled);
  const Value& tree = impl_->opened.index->tree();
  if (!impl_->tree_checked) check_growth(tree, impl_->opened.bytes, impl_->name, impl_->options.limits);
  impl_->tree_checked = true;
  return tree;
}

Value Archive::tree() const&& { return tree(); }

Value Archive::at(const Path& path) const {
  std::optional<Value> found = impl_->opened.index->find(path);
  if (!found) fail(Code::kNotFound, "{}: there is nothing at {}", printable(impl_->name), describe(path));
  check_growth(*found, impl_->opened.bytes, impl_->name, impl_->options.limits);
  return std::move(*found);
}

bool Archive::contains(const Path& path) const { return impl_->opened.index->find(path).has_value(); }

Tensor Archive::read(const Path& path, const std::vector<Slice>& slices) const {
  return keg::read(impl_->tensor_at(*this, path, slices), impl_->options).as_tensor();
}

void Archive::read_into(const Path& path, const Tensor& destination, const std::vector<Slice>& slices) const {
  keg::read_into(impl_->tensor_at(*this, path, slices), destination, impl_->options);
}

Tensor Archive::map(const Path& path) const {
  Tensor tensor = impl_->tensor_at(*this, path, {});
  Tensor* const one = &tensor;
  engine::Control control(impl_->options);
  engine::load({&one, 1}, impl_->options.verify, true, control);
  return tensor;
}

Verified Archive::verify(const Path& path) const {
  const Value part = path.empty() ? Value() : at(path);
  Verified verified;
  std::vector<Tensor> tensors;
  for (const Tensor* tensor : distinct_tensors(path.empty() ? tree() : part)) {
    tensors.push_back(*tensor);
    ++verified.tensors;
    verified.bytes += tensor->byte_size();
    if (!checks_header() || (tensor->is_lazy() && !storage_of(*tensor).has_checksum))
      ++verified.unchecked_tensors;
  }
  engine::Control control(impl_->options);
  engine::verify(tensors, control);
  if (path.empty()) impl_->opened.index->verify_framing();
  return verified;
}

}  // namespace keg
