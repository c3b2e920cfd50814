#include "tensorkeg/mapping.hpp"

#include <algorithm>

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"

namespace keg {
namespace {

const Tensor::Impl& expect_lazy(const Tensor& tensor) {
  if (!tensor.is_lazy()) {
    fail(Code::kInvalidArgument,
         "the {} tensor is not in a file: take a lazy one from Archive::tree or Archive::at",
         describe(tensor));
  }
  return Tensor::Impl::of(tensor);
}

// Where the first element lies in the input. `refusal` starts the message if it is not there as it is.
std::uint64_t offset_in_input(const Tensor::Impl& lazy, std::string_view refusal) {
  const engine::Blob& blob = *lazy.blob;
  const std::optional<std::uint64_t> offset = blob.plain_offset();
  const auto is_coded = [](const engine::Chunk& chunk) { return chunk.codec != codec::Id::kRaw; };
  const bool is_compressed = std::ranges::any_of(blob.chunks, is_coded);
  const char* cause = blob.derivation || blob.stored
                          ? "its bytes are inflated, merged or converted as it is read"
                      : is_compressed && blob.base ? "it is stored as a delta"
                      : is_compressed              ? "it is compressed"
                      : !offset                    ? "its chunks lie apart, as compression leaves them"
                      : lazy.big_endian            ? "it is big-endian"
                                                   : nullptr;
  if (cause != nullptr) blob.fail(Code::kUnsupported, fmt::format("{}: {}", refusal, cause));
  return *offset + lazy.offset;
}

constexpr std::string_view kCannotMap = "it cannot be mapped";

void refuse_copy(const Tensor& tensor) {
  if (tensor.byte_size() == 0) return;
  const Tensor::Impl& lazy = Tensor::Impl::of(tensor);
  const std::uint64_t offset = offset_in_input(lazy, kCannotMap);
  const std::uint32_t alignment = tensor.dtype().alignment();
  const auto address = reinterpret_cast<std::uintptr_t>(lazy.blob->reader->map(offset, 1).data);
  const std::string cause = !engine::is_streamable(tensor)
                                ? "its strides do not follow the order of its bytes"
                            : address % alignment != 0
                                ? fmt::format("at offset {} it is not aligned to {} bytes", offset, alignment)
                                : "the input is not a local file or memory, or the system refused a mapping";
  lazy.blob->fail(Code::kUnsupported, fmt::format("{}: {}", kCannotMap, cause));
}

}  // namespace

Value map_or_fail(Value tree, const ReadOptions& options) {
  std::vector<Tensor*> tensors;
  replace_tensors(tree, [&](Tensor& tensor) {
    const Tensor::Impl& lazy = expect_lazy(tensor);
    if (lazy.byte_size != 0) offset_in_input(lazy, kCannotMap);
    tensors.push_back(&tensor);
  });
  engine::Control control(options);
  engine::load(tensors, options.verify, true, control, refuse_copy);
  return tree;
}

Extent extent_of(const Tensor& tensor) {
  constexpr std::string_view kHasNone = "it has no offset in the input";
  const Tensor::Impl& lazy = expect_lazy(tensor);
  if (lazy.byte_size == 0) return {lazy.blob->reader->name()};
  const std::uint64_t offset = offset_in_input(lazy, kHasNone);
  if (!tensor.is_dense()) {
    lazy.blob->fail(Code::kUnsupported,
                    fmt::format("{}: it is a view with strides {}", kHasNone, to_string(tensor.strides())));
  }
  return {lazy.blob->reader->name(), offset, lazy.byte_size};
}

}  // namespace keg
