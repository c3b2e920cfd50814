#include "net/decode.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "archive/match.hpp"
#include "core/tensor.hpp"
#include "device/driver.hpp"
#include "engine/devices.hpp"
#include "formats/keg/decode.hpp"
#include "io/memory.hpp"
#include "net/buffers.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace net {
namespace {

// A larger tensor is checked by the engine, on several threads.
constexpr std::uint64_t kLargestCheckedHere = 1 << 20;

const engine::Blob& blob_of(const Tensor& lazy) { return *Tensor::Impl::of(lazy).blob; }

bool chooses_memory(const ReadOptions& options) {
  return options.device.type != Device::kCpu || options.allocate;
}

}  // namespace

Decoding::Decoding(io::ReaderPtr reader, const ReadOptions& options, std::uint64_t max_bytes,
                   std::string_view limit)
    : reader_(std::move(reader)),
      options_(options),
      tree_(formats::native::Decoder(reader_, options, metadata_).tree()) {
  replace_tensors(tree_, [&](Tensor& tensor) { tensors_.push_back(&tensor); });
  first_tied_ = first_tied(tensors_);
  std::uint64_t room = max_bytes;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (first_tied_[i] != i) continue;
    if (tensors_[i]->byte_size() > room) {
      reader_->fail(Code::kLimit, "its tensors take more than {} bytes (the limit {})", max_bytes, limit);
    }
    room -= tensors_[i]->byte_size();
  }
}

Decoding::Decoding(io::ReaderPtr reader, const ReceiveOptions& options)
    : Decoding(std::move(reader), options.read, options.max_bytes, "max_bytes") {
  if (!options.like.is_null()) expect(options.like);
  const Value chosen = options.on_header ? options.on_header(tree_, metadata_) : Value();
  const Value& into = chosen.is_null() ? options.into : chosen;
  if (!into.is_null()) copies_ = archive::match_tensors(tree_, into);
}

void Decoding::expect(const Value& like) const {
  const auto tensor_at = [](const Value& tree, const Path& path) {
    const Value* found = tree.find(path);
    return found != nullptr && unwrap(*found).is_tensor() ? &unwrap(*found).as_tensor() : nullptr;
  };
  for_each_leaf(like, [&](const Path& path, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    const Tensor& wanted = leaf.as_tensor();
    const Tensor* found = tensor_at(tree_, path);
    if (found == nullptr || !found->has_dtype_of(wanted) || found->shape() != wanted.shape()) {
      reader_->fail(Code::kMismatch, "expected {} at {}, found {}", describe(wanted), describe(path),
                    found != nullptr ? describe(*found) : "no tensor");
    }
  });
  for_each_leaf(tree_, [&](const Path& path, const Value& leaf) {
    if (leaf.is_tensor() && tensor_at(like, path) == nullptr) {
      reader_->fail(Code::kMismatch, "expected no tensor at {}, found {}", describe(path),
                    describe(leaf.as_tensor()));
    }
  });
}

void Decoding::adopt_destinations() {
  std::unordered_map<const engine::Blob*, const Tensor*> filled;
  for (const engine::Copy& copy : copies_) filled.emplace(&blob_of(copy.from), &copy.to);
  for (Tensor* tensor : tensors_) {
    if (!tensor->is_lazy()) continue;
    if (const auto found = filled.find(&blob_of(*tensor)); found != filled.end()) {
      *tensor = with_attributes_of(*tensor, *found->second);
    }
  }
}

void Decoding::take_views(std::span<Tensor* const> tensors) {
  const std::vector<std::size_t> firsts = first_tied(tensors);
  std::vector<Tensor> large;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Tensor& tensor = *tensors[i];
    if (!tensor.is_lazy() || tensor.byte_size() == 0) continue;
    if (const Tensor& first = *tensors[firsts[i]]; firsts[i] != i) {
      if (!first.is_lazy()) tensor = with_attributes_of(tensor, first);
      continue;
    }
    const engine::Blob& blob = blob_of(tensor);
    const std::optional<std::uint64_t> offset = blob.plain_offset();
    io::Mapping bytes = offset ? reader_->map(*offset, blob.size) : io::Mapping();
    if (bytes.data == nullptr || reinterpret_cast<std::uintptr_t>(bytes.data) % blob.dtype.alignment() != 0) {
      continue;
    }
    if (options_.verify && blob.size > kLargestCheckedHere) {
      large.push_back(tensor);
    } else if (options_.verify) {
      for (const engine::Chunk& chunk : blob.chunks) blob.check(chunk, bytes.data + (chunk.offset - *offset));
    }
    put_in_memory(tensor, bytes.data, std::move(bytes.owner), bytes.writable);
  }
  if (large.empty()) return;
  engine::Control control(options_);
  engine::verify(large, control);
}

Value Decoding::finish(bool may_view) && {
  // The tensors that have no destination come first, since their base may be among the destinations.
  std::vector<Tensor*> others = tensors_;
  if (!copies_.empty()) {
    std::unordered_set<const engine::Blob*> filled;
    for (const engine::Copy& copy : copies_) filled.insert(&blob_of(copy.from));
    std::erase_if(others, [&](const Tensor* tensor) { return filled.contains(&blob_of(*tensor)); });
  }
  if (may_view && !chooses_memory(options_)) take_views(others);
  std::erase_if(others, [](const Tensor* tensor) { return !tensor->is_lazy(); });
  if (others.empty() && copies_.empty() && !chooses_memory(options_)) return std::move(tree_);
  engine::Control control(options_);
  engine::place(others, options_, control);
  engine::load(others, options_.verify, false, control);
  if (!copies_.empty()) engine::Filling(copies_, options_.verify, options_.check_first, control).run(control);
  return std::move(*this).finish_placed();
}

void Decoding::give_memory(std::span<Tensor* const> tensors) {
  const std::vector<std::optional<Tensor>> chosen = engine::choose_memory(tensors, options_);
  std::vector<std::uint64_t> sizes(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) sizes[i] = chosen[i] ? 0 : tensors[i]->byte_size();
  const std::vector<std::shared_ptr<std::byte>> memory = io::allocate(sizes);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    engine::Copy& copy = copies_.emplace_back(engine::Copy{*tensors[i], chosen[i].value_or(*tensors[i])});
    if (!chosen[i]) put_in_memory(copy.to, memory[i].get(), memory[i], true);
  }
}

std::optional<std::vector<engine::Copy>> Decoding::place() {
  if (engine::destinations_overlap(copies_)) return {};
  std::unordered_set<const engine::Blob*> taken;
  for (const engine::Copy& copy : copies_) {
    if (!taken.insert(&blob_of(copy.from)).second) return {};
  }
  std::vector<Tensor*> others;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (first_tied_[i] != i) continue;
    const engine::Blob& blob = blob_of(*tensors_[i]);
    if (!blob.plain_offset()) return {};
    if (!taken.contains(&blob)) others.push_back(tensors_[i]);
  }
  give_memory(others);
  for (const engine::Copy& copy : copies_) {
    if (device::is_on_device(copy.to)) {
      device::expect_usable(copy.to);
    } else if (!copy.to.is_dense()) {
      return {};
    }
  }
  std::vector<engine::Copy> ordered = copies_;
  std::erase_if(ordered, [](const engine::Copy& copy) { return copy.to.byte_size() == 0; });
  std::ranges::sort(ordered, {},
                    [](const engine::Copy& copy) { return blob_of(copy.from).chunks[0].offset; });
  return ordered;
}

Value Decoding::finish_placed() && {
  adopt_destinations();
  return std::move(tree_);
}

Value decode_whole(const std::string& name, io::Mapping memory, std::uint64_t size,
                   const ReceiveOptions& options) {
  return Decoding(io::memory_reader(name, std::move(memory), size), options).finish();
}

template <class Byte>
static Value decode(std::span<const std::span<Byte>> buffers, const std::shared_ptr<const void>& owner,
                    const ReadOptions& options) {
  std::uint64_t size = 0;
  for (const std::span<const std::byte> buffer : buffers) size += buffer.size();
  const auto mapping = [&](std::span<const std::byte> buffer) {
    return io::Mapping{const_cast<std::byte*>(buffer.data()), owner, !std::is_const_v<Byte>};
  };
  io::ReaderPtr reader;
  if (buffers.size() == 1) {
    reader = io::memory_reader("<message>", mapping(buffers[0]), size);
  } else {
    auto joined = std::make_shared<Buffers>("<message>", size);
    for (const std::span<const std::byte> buffer : buffers) joined->add(mapping(buffer), buffer.size());
    reader = std::move(joined);
  }
  const std::uint64_t most = size + std::min(options.limits.max_inflated_bytes, UINT64_MAX - size);
  return Decoding(std::move(reader), options, most, "max_inflated_bytes").finish(options.mmap);
}

}  // namespace net

Value decode_message(std::span<const std::span<const std::byte>> buffers,
                     const std::shared_ptr<const void>& owner, const ReadOptions& options) {
  return net::decode(buffers, owner, options);
}

Value decode_message(std::span<const std::span<std::byte>> buffers, const std::shared_ptr<const void>& owner,
                     const ReadOptions& options) {
  return net::decode(buffers, owner, options);
}

}  // namespace keg
