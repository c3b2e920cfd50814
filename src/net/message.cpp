#include "tensorkeg/message.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "core/bytes.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "engine/write.hpp"
#include "formats/keg/direct.hpp"
#include "formats/keg/keg.hpp"
#include "io/memory.hpp"
#include "net/outbound.hpp"
#include "tensorkeg/direct/typed.hpp"

// Encoding.
namespace keg {
namespace {

constexpr std::byte kZeros[io::kAlignment] = {};

// What a message's buffers point at.
struct Contents {
  engine::Layout layout;
  Bytes header;
  io::Buffer chunks;
};

struct SmallContents {
  Bytes header;
  std::vector<Tensor> tensors;
};

// Room for the worst case, of which only the pages that get written take memory.
class ChunkTarget final : public io::Target {
 public:
  ChunkTarget(const Value& tree, io::Buffer& buffer) {
    std::vector<const Tensor*> tensors;
    for_each_tensor(tree, [&](const Tensor& tensor) { tensors.push_back(&tensor); });
    const std::vector<std::size_t> first = first_tied(tensors);
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (first[i] == i) total = std::min(total + tensors[i]->byte_size(), std::uint64_t{1} << 62);
    }
    // A frame is padded by less than a page, and only if it has a megabyte or more.
    memory_ = buffer.get(total + total / 256);
  }

  bool is_seekable() const override { return true; }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    assert(fits(offset, bytes.size(), memory_.size()));
    std::ranges::copy(bytes, memory_.subspan(offset, bytes.size()).begin());
    const std::lock_guard lock(mutex_);
    end_ = std::max(end_, offset + bytes.size());
  }
  [[nodiscard]] std::span<const std::byte> written() const { return memory_.first(end_); }

 private:
  std::span<std::byte> memory_;
  std::mutex mutex_;
  std::uint64_t end_ = 0;
};

bool is_all_plain(const Value& tree) {
  bool plain = true;
  for_each_tensor(tree, [&](const Tensor& tensor) { plain = plain && engine::is_plain_memory(tensor); });
  return plain;
}

Value with_plain_tensors(Value tree, engine::Control& control) {
  std::unordered_map<Tensor, Tensor, Tied, Tied> made;
  std::vector<engine::Copy> copies;
  replace_tensors(tree, [&](Tensor& tensor) {
    if (engine::is_plain_memory(tensor)) return;
    const auto [place, is_new] = made.try_emplace(tensor);
    if (is_new) place->second = Tensor::empty(tensor.dtype(), tensor.shape());
    if (is_new && tensor.byte_size() != 0) copies.push_back({tensor, place->second});
    tensor = place->second.with_attributes(tensor.attributes());
  });
  engine::copy(copies, true, control);
  return tree;
}

// All that precedes the first tensor.
Bytes header_of(const engine::Layout& layout) {
  Bytes header(layout.tensors().empty() ? layout.end() : layout.tensors()[0].offset);
  for (const engine::Layout::Literal& literal : layout.literals()) {
    std::memcpy(&header[literal.offset], layout.bytes_of(literal).data(), literal.size);
  }
  return header;
}

}  // namespace

Message::Message(const Value& tree, const WriteOptions& options) {
  const auto add = [&](std::span<const std::byte> bytes) {
    if (!bytes.empty()) buffers_.push_back(bytes);
    size_ += bytes.size();
  };
  if (direct::Out out; direct::Out::serves(options) && out.tree(tree) && out.close()) {
    auto small = std::make_shared<SmallContents>();
    small->header.resize(out.header_size());
    out.put_header(small->header.data());
    small->tensors.reserve(out.parts().size());
    buffers_.reserve(1 + 2 * out.parts().size());
    add(small->header);
    for (const direct::Out::Part& part : out.parts()) {
      small->tensors.push_back(*part.tensor);
      add({kZeros, out.header_size() + part.offset - size_});
      add({part.data, part.size});
    }
    owner_ = std::move(small);
    return;
  }

  net::check_message(tree, options);
  auto contents = std::make_shared<Contents>();
  engine::Layout& layout = contents->layout;
  std::span<const std::byte> chunks;
  if (formats::native::is_coded(options)) {
    ChunkTarget target(tree, contents->chunks);
    layout = formats::native::code_message(tree, options, target);
    chunks = target.written();
  } else {
    engine::Control control(options);
    layout = is_all_plain(tree) ? formats::native::lay_out(tree, options, true)
                                : formats::native::lay_out(with_plain_tensors(tree, control), options, true);
    engine::seal(layout, options, control);
  }

  contents->header = header_of(layout);
  buffers_.reserve(2 + layout.tensors().size());
  add(contents->header);
  for (const engine::Layout::Placed& placed : layout.tensors()) {
    add({kZeros, placed.offset - size_});
    add({placed.tensor.data(), placed.tensor.byte_size()});
  }
  add(chunks);
  owner_ = std::move(contents);
}

void Message::copy_to(std::span<std::byte> out) const {
  if (out.size() < size_) {
    fail(Code::kInvalidArgument, "the message takes {} bytes, but there is room for {}", size_, out.size());
  }
  std::byte* to = out.data();
  for (const std::span<const std::byte> buffer : buffers_) {
    std::memcpy(to, buffer.data(), buffer.size());
    to += buffer.size();
  }
}

void direct::encode_tree(Bytes& message, const Value& tree, const WriteOptions& options) {
  const Message encoded(tree, options);
  const bool overlaps = std::ranges::any_of(
      encoded.buffers(), [&](std::span<const std::byte> buffer) { return lies_in(buffer, message); });
  Bytes apart;
  Bytes& out = overlaps ? apart : message;
  out.reserve(encoded.size());
  out.clear();
  for (const std::span<const std::byte> buffer : encoded.buffers())
    out.insert(out.end(), buffer.begin(), buffer.end());
  if (overlaps) message.swap(apart);
}

}  // namespace keg
