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
#include "net/inbound.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/direct/typed.hpp"

namespace keg {
namespace net {
namespace {

// A larger tensor is checked by the engine, on several threads.
constexpr std::uint64_t kLargestCheckedHere = 1 << 20;

const engine::Blob& blob_of(const Tensor& lazy) { return *Tensor::Impl::of(lazy).blob; }

bool chooses_memory(const ReadOptions& options) {
  return options.device.type != Device::kCpu || options.allocate;
}

void take(const std::string& name, const Value& tree, const direct::Destination& typed,
          serial::Taking::Mode mode, const ReadOptions& options) {
  serial::Taking taking(mode, options);
  try {
    typed.take(taking, tree, typed.typed);
  } catch (const Error& error) {
    if (taking.failed_in_file()) throw;
    throw Error(error.code(), printable(name) + ": " + error.what(), error.os_error());
  }
}

// The short way, for the typed value if there is one, and otherwise for the tree.
bool read_directly(direct::In in, std::span<const std::byte> message, const direct::Destination* typed,
                   Value& tree) {
  return in.open(message) && (typed != nullptr ? typed->read(in, typed->typed) : in.tree(tree)) &&
         in.finish();
}

std::uint64_t most_when_decoded(std::uint64_t size, const Limits& limits) {
  return size + std::min(limits.max_inflated_bytes, UINT64_MAX - size);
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
  if (!into.is_null()) copies_ = archive::match_tensors(tree_, into, options.read.cast);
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

bool Decoding::can_be_read_once() const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (first_tied_[i] != i || !blob_of(*tensors_[i]).plain_offset()) return false;
  }
  return true;
}

void Decoding::finish_into(const direct::Destination& typed, bool may_view, int threads) && {
  ReadOptions options = options_;
  options.mmap = may_view;
  options.threads = threads;
  take(reader_->name(), tree_, typed, serial::Taking::Mode::kLoad, options);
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

Value decode_whole(const std::string& name, const io::Mapping& memory, std::uint64_t size, Wanted wanted) {
  const ReceiveOptions& options = wanted.options;
  check_size(name, size, options);
  if (Value tree;
      options.like.is_null() && options.into.is_null() && !options.on_header &&
      read_directly({options.read, &memory.owner, true}, {memory.data, size}, wanted.typed, tree)) {
    return tree;
  }
  return decode_whole(io::memory_reader(name, memory, size), wanted, true);
}

Value decode_whole(io::ReaderPtr message, Wanted wanted, bool may_view) {
  Decoding decoding(std::move(message), wanted.options);
  if (wanted.typed == nullptr) return std::move(decoding).finish(may_view);
  std::move(decoding).finish_into(*wanted.typed, may_view, wanted.options.read.threads);
  return {};
}

void convert(const std::string& name, const Value& tree, const direct::Destination& typed,
             const ReadOptions& options) {
  take(name, tree, typed, serial::Taking::Mode::kConvert, options);
}

template <class Byte>
static Value decode(std::span<const std::span<Byte>> buffers, const std::shared_ptr<const void>& owner,
                    const ReadOptions& options) {
  if (Value tree;
      buffers.size() == 1 && read_directly({options, options.mmap ? &owner : nullptr, !std::is_const_v<Byte>},
                                           buffers[0], nullptr, tree)) {
    return tree;
  }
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
  return Decoding(std::move(reader), options, most_when_decoded(size, options.limits), "max_inflated_bytes")
      .finish(options.mmap);
}

}  // namespace net

void direct::decode_tree(std::span<const std::byte> message, const Destination& destination,
                         const ReadOptions& options) {
  net::Decoding(io::memory_reader("<message>", {const_cast<std::byte*>(message.data())}, message.size()),
                options, net::most_when_decoded(message.size(), options.limits), "max_inflated_bytes")
      .finish_into(destination, options.mmap, options.threads);
}

Value decode_message(std::span<const std::span<const std::byte>> buffers,
                     const std::shared_ptr<const void>& owner, const ReadOptions& options) {
  return net::decode(buffers, owner, options);
}

Value decode_message(std::span<const std::span<std::byte>> buffers, const std::shared_ptr<const void>& owner,
                     const ReadOptions& options) {
  return net::decode(buffers, owner, options);
}

}  // namespace keg
