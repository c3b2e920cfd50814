#include "formats/torch/resolve.hpp"

#include <cstring>

#include "core/tensor.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"

namespace keg::formats::torch {
namespace {

// A dense tensor whose bytes are those of `tensor`, after `change`.
Tensor changed_copy(const Tensor& tensor, std::function<void(std::span<std::byte>)> change) {
  const Tensor::Impl& impl = Tensor::Impl::of(tensor);
  const engine::Blob& source = *impl.blob;
  auto make = [tensor, change = std::move(change)](std::uint64_t /*offset*/, std::span<std::byte> out,
                                                   bool verify) {
    const engine::Copy copy{tensor, Tensor::share(nullptr, out.data(), tensor.dtype(), tensor.shape())};
    engine::Control control;
    engine::copy({&copy, 1}, verify, control);
    change(out);
  };
  auto blob = engine::derived_blob({.inputs = {tensor}, .make = std::move(make), .is_whole = true},
                                   source.name, tensor.byte_size());
  blob->stored = std::make_unique<engine::Blob::Stored>(
      source.stored ? *source.stored : engine::Blob::Stored{"raw", source.size, source.has_checksum()});
  return engine::lazy_tensor(std::move(blob), tensor.dtype(), tensor.shape(),
                             {.attributes = impl.attributes});
}

void negate_integers(std::span<std::byte> bytes, std::size_t size) {
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    std::uint64_t value = 0;
    std::memcpy(&value, &bytes[at], size);
    value = 0 - value;
    std::memcpy(&bytes[at], &value, size);
  }
}

}  // namespace

Tensor with_signs_changed(const Tensor& tensor, bool conjugate, bool negate) {
  using enum DType::Family;
  const DType::Family family = tensor.dtype().family();
  const std::size_t size = tensor.dtype().block_bytes();
  if (family == kSigned || family == kUnsigned) {
    return negate ? changed_copy(tensor, [=](std::span<std::byte> bytes) { negate_integers(bytes, size); })
                  : tensor;
  }
  if ((family != kFloat && family != kComplex) || size == 1) {
    Tensor::Impl::of(tensor).blob->fail(Code::kUnsupported,
                                        "a conjugated or negated view of " + describe(tensor));
  }
  // A float's sign is the top bit of its last byte. An imaginary part is the second half of its element.
  const bool is_complex = family == kComplex;
  const std::byte middle{static_cast<std::uint8_t>(is_complex && negate ? 0x80 : 0)};
  const std::byte last{static_cast<std::uint8_t>(negate != (is_complex && conjugate) ? 0x80 : 0)};
  return changed_copy(tensor, [=](std::span<std::byte> bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += size) {
      bytes[at + size / 2 - 1] ^= middle;
      bytes[at + size - 1] ^= last;
    }
  });
}

Tensor as_f4(const Tensor& pairs) {
  const Tensor dense = pairs.is_dense() ? pairs : changed_copy(pairs, [](std::span<std::byte>) {});
  const Tensor::Impl& impl = Tensor::Impl::of(dense);
  Shape shape = impl.shape.empty() ? Shape{1} : impl.shape;
  shape.back() *= 2;
  return engine::lazy_tensor(impl.blob, DType::kF4E2M1FN, std::move(shape),
                             {.offset = impl.offset, .attributes = impl.attributes});
}

}  // namespace keg::formats::torch
